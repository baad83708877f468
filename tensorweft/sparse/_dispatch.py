"""How an op that is given a sparse or ragged tensor finds its rule.

A rule is called with the op, then the op's positional-only and required arguments, and then as keywords the options
that differ from their defaults. An option that the rule does not accept is an error. `out` is handled here.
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

Op = Callable[..., Any]
Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[tuple[Any, type], Callable[..., Any]] = {}
_signature = functools.cache(inspect.signature)


def rule(classes: type | tuple[type, ...], *functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """Register the decorated function as the rule of the ops `functions` for operands of these classes."""

    def register(implementation: Rule) -> Rule:
        for cls in classes if isinstance(classes, tuple) else [classes]:
            _RULES.update({(function, cls): implementation for function in functions})
        return implementation

    return register


def enable_dispatch(cls: type) -> None:
    """Make the ops check for this class. That slows each call a little, so it waits for the first instance."""
    OVERRIDES[cls] = _override


def no_rule(what: str) -> TypeError:
    return invalid(TypeError, f"there is no rule for {what}. Convert with .to_dense(), or work on .values.")


def is_composite(argument: object) -> bool:
    return isinstance(argument, CompositeTensor)


def meta_like(x: Any) -> Tensor:
    """A meta tensor with the shape and dtype of `x`."""
    return Tensor(host.wrap(find_backend("meta"), Spec(x.shape, x.dtype)))


def infer_spec(function: Callable[..., Tensor], *args: Any, **options: Any) -> Spec:
    """The shape and dtype that the dense op gives for `meta_like` operands. Invalid arguments raise its usual error."""
    with Untraced():
        result = function(*args, **options)
    return Spec(result.shape, result.dtype)


def _flat_arguments(arguments: Any) -> Iterator[Any]:
    for argument in arguments:
        yield from argument if isinstance(argument, list | tuple) else [argument]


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
    result = _apply_rule(function, operands, options)
    if out is not None and is_composite(result):
        raise no_rule(f"out=, since the result is a {type(result).__name__}")
    return deliver(result, out)


def _apply_rule(function: Any, operands: list[Any], options: dict[str, Any]) -> Any:
    found = list(filter(is_composite, _flat_arguments([*operands, *options.values()])))
    if not found:
        raise no_rule("a sparse or ragged tensor in this place")
    classes = {x._rule_class for x in found}
    are_alike = len(classes) == 1 and all(x.ndim for x in found)
    if are_alike and (implementation := _RULES.get((function, found[0]._rule_class))):
        taken = _signature(implementation).parameters
        if "options" not in taken and (unknown := options.keys() - taken.keys()):
            raise no_rule(f"{min(unknown)}= with a {type(found[0]).__name__}")
        return implementation(function, *operands, **options)
    general = {id(x): x._general_form() for x in found}
    if all(general[id(x)] is x for x in found) or not any(key[0] is function for key in _RULES):
        raise no_rule(" beside ".join(sorted({type(x).__name__ for x in found})))

    def replaced(argument: Any) -> Any:
        if isinstance(argument, list | tuple) and any(map(is_composite, argument)):
            return [general.get(id(x), x) for x in argument]
        return general.get(id(argument), argument)

    return function(*map(replaced, operands), **{name: replaced(each) for name, each in options.items()})
