"""How an ordinary function that is given a sparse or ragged tensor finds its rule.

A rule is called with the function, then its positional-only and required arguments, and then by name the options that
differ from their defaults. An option that the rule does not take is an error, but for `out`.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.protocol import Spec
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Untraced
from tensorweft.ops.elementwise.operands import deliver
from tensorweft.transforms.pytree.nodes import CompositeTensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[tuple[Any, type], Callable[..., Any]] = {}
_signature = functools.cache(inspect.signature)


def rule(kinds: type | tuple[type, ...], *functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """Let the decorated function serve `functions`, where they are given one of these kinds."""

    def register(serve: Rule) -> Rule:
        for kind in kinds if isinstance(kinds, tuple) else [kinds]:
            _RULES.update({(function, kind): serve for function in functions})
        return serve

    return register


def take_over(kind: type) -> None:
    """Have the ops look out for this kind. That costs each of them some time, so it waits for the first instance."""
    OVERRIDES[kind] = _override


def no_rule(what: str) -> TypeError:
    return invalid(TypeError, f"there is no rule for {what}. Convert with .to_dense(), or work on .values.")


def is_compact(thing: object) -> bool:
    return isinstance(thing, CompositeTensor)


def looks(x: Any) -> Tensor:
    """A meta tensor with the shape and dtype of `x`."""
    return Tensor(host.wrap(find_backend("meta"), Spec(x.shape, x.dtype)))


def shape_after(function: Callable[..., Tensor], *args: Any, **options: Any) -> Spec:
    """For the `looks` of the operands: the shape and dtype that the dense function would give, or its error."""
    with Untraced():
        result = function(*args, **options)
    return Spec(result.shape, result.dtype)


def _within(things: Any) -> Iterator[Any]:
    for thing in things:
        yield from thing if isinstance(thing, list | tuple) else [thing]


def _mapped(function: Callable[[Any], Any], thing: Any) -> Any:
    return list(map(function, thing)) if isinstance(thing, list | tuple) else function(thing)


def _override(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Only the array functions in ops/ need rules. Any other op, such as a plugin's, takes pytrees or calls those.
    if not function.__module__.startswith("tensorweft.ops."):
        return function.__wrapped__(*args, **kwargs)
    signature = _signature(function)
    operands, options = [], {}
    try:
        arguments = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise invalid(TypeError, f"{error}. See its signature.") from None
    for name, value in arguments.items():
        parameter = signature.parameters[name]
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_POSITIONAL:
            operands += value
        elif parameter.kind is parameter.POSITIONAL_ONLY or (is_required and parameter.kind < parameter.KEYWORD_ONLY):
            operands.append(value)
        elif not (type(value) is type(parameter.default) and value == parameter.default):
            options[name] = value
    out = options.pop("out", None)
    result = _served(function, operands, options)
    if out is not None and is_compact(result):
        raise no_rule(f"out=, since the result is a {type(result).__name__}")
    return deliver(result, out)


def _served(function: Any, operands: list[Any], options: dict[str, Any]) -> Any:
    found = list(filter(is_compact, _within([*operands, *options.values()])))
    if not found:
        raise no_rule("a sparse or ragged tensor in this place")
    kinds = {x._kind for x in found}
    serve = _RULES.get((function, found[0]._kind)) if len(kinds) == 1 and all(x.ndim for x in found) else None
    if serve:
        taken = _signature(serve).parameters
        if "options" not in taken and (unknown := options.keys() - taken.keys()):
            raise no_rule(f"{min(unknown)}= with a {type(found[0]).__name__}")
        return serve(function, *operands, **options)
    plainer = {id(x): x._plainer() for x in found}
    if all(plainer[id(x)] is x for x in found) or not any(key[0] is function for key in _RULES):
        raise no_rule(" beside ".join(sorted({type(x).__name__ for x in found})))

    def replaced(thing: Any) -> Any:
        return _mapped(lambda x: plainer.get(id(x), x), thing) if any(map(is_compact, _within([thing]))) else thing

    return function(*map(replaced, operands), **{name: replaced(each) for name, each in options.items()})
