"""The wrapper around every public function."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import prefix_error

P = ParamSpec("P")
R = TypeVar("R")

OVERRIDES: dict[Any, Callable[..., Any]] = {}
"""Argument type -> ``handler(op, *args, **kwargs)``, which takes over every op that is given such an argument.

The handler for `Callable` gets the remaining calls that are given a function, since that may close over such a value.
"""

NON_OVERRIDING: set[type] = {bool, int, float, str, type(None), DType}
"""Types that neither override ops nor hold other values, so that most calls need no search. Tensor adds itself."""

_DEEPEST = 6  # levels of nested lists to search, since a list may hold itself


def op(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` an op: other array types can override it, and errors from inside it carry its name.

    Its results are tensors of their own, also where its last step is a reshape, a transpose or a slice.
    """
    return _wrapped(function, gives_views=False)


def view_op(function: Callable[P, R]) -> Callable[P, R]:
    """`op`, for a function whose results may be views."""
    return _wrapped(function, gives_views=True)


def _wrapped(function: Callable[P, R], gives_views: bool) -> Callable[P, R]:
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            if OVERRIDES and (handler := _override(*args, *kwargs.values())):
                result: R = handler(wrapper, *args, **kwargs)
            else:
                result = function(*args, **kwargs)
            if not gives_views and getattr(result, "_geometry", ()) is not None:
                result = _independent(result, (*args, *kwargs.values()))
            return result
        except Exception as error:
            prefix_error(error, name)
            raise

    return wrapper


def _independent(result: Any, arguments: tuple[Any, ...]) -> Any:
    """Turn the views in `result` into tensors of their own. An argument that comes back, as ``out=`` does, is kept."""
    if getattr(result, "_geometry", None) is not None:
        return result if any(result is each for each in arguments) else result._snapshot()
    if isinstance(result, tuple | list):
        parts = [_independent(each, arguments) for each in result]
        if any(map(operator.is_not, parts, result)):
            return getattr(result, "_make", type(result))(parts)
    return result


def is_function(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, type | DType)


def _override(*arguments: object) -> Callable[..., Any] | None:
    """The handler for the first argument whose type overrides ops, also inside lists, dicts and slices."""
    level, takes_function = arguments, False
    for _ in range(_DEEPEST):
        if NON_OVERRIDING.issuperset(map(type, level)):
            break
        deeper: list[object] = []
        for each in level:
            if type(each) in OVERRIDES:
                return OVERRIDES[type(each)]
            if isinstance(each, list | tuple | dict):
                deeper += each.values() if isinstance(each, dict) else each
            elif type(each) is slice:
                deeper += each.start, each.stop
            elif is_function(each):
                takes_function = True
        level = tuple(deeper)
    return OVERRIDES.get(Callable) if takes_function else None
