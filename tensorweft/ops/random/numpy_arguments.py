"""`normal` and `uniform` take the shape first, and NumPy's take it last. This tells the two kinds of call apart."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Shape, broadcast_shapes, fits
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import shape_of
from tensorweft.ops._shared.host_operands import as_given, is_placed

P = ParamSpec("P")
R = TypeVar("R")


def also_numpys(ours: tuple[str, ...], numpys: tuple[str, ...]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function so that it also takes its arguments in NumPy's order.

    `ours` names its first three parameters, and `numpys` the keyword parameters that are NumPy's first three. If a call
    has NumPy's order, its positional arguments are passed under those keywords.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        spellings = _Spellings(function.__name__, ours, numpys)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> R:
            if spellings.is_numpys(args, kwargs):
                args, kwargs = (), spellings.by_name(args, kwargs)
            return function(*args, **kwargs)

        return wrapper

    return decorate


class _Spellings:
    def __init__(self, name: str, ours: tuple[str, ...], numpys: tuple[str, ...]) -> None:
        self._name, self._ours, self._numpys = name, ours, numpys

    def is_numpys(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the call has NumPy's order. If it could have either, this raises."""
        if not kwargs.keys().isdisjoint(self._numpys):
            if args and "size" not in kwargs and type(args[0]) is tuple and _as_shape(args[0]) is not None:
                raise self._ambiguous(args, kwargs)
            return True
        if not args or len(args) > 3 or not kwargs.keys().isdisjoint(self._ours):
            return False
        first, *parameters = args
        if _is_written_as_shape(first, parameters) or not _suit_numpy(args):
            return False
        shape = _as_shape(first)
        if shape is None or not all(fits(shape_of(each), shape) for each in parameters):
            return True
        # NumPy has no seed, dtype or device, so with those the shape comes first, unless that would draw nothing
        # or a tuple of integers comes last.
        if kwargs and not (parameters and (set(shape) == {0} or (len(args) == 3 and type(args[2]) is tuple))):
            return False
        raise self._ambiguous(args, kwargs)

    def by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._numpys, args, strict=False))
        if len(args) > 3 or not kwargs.keys().isdisjoint([*named, *self._ours]):
            message = (
                f"the arguments are either ({', '.join(self._ours)}) or NumPy's ({', '.join(self._numpys)}), but got "
                f"{len(args)} by position, and {', '.join(kwargs)}."
            )
            raise invalid(TypeError, f"{message} Name each one, from one of the two sets.")
        return named | kwargs

    def _ambiguous(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Exception:
        def call(names: Sequence[str], renamed: dict[str, str]) -> str:
            pairs = [*zip(names, args, strict=False), *((renamed.get(key, key), x) for key, x in kwargs.items())]
            return f"{self._name}({', '.join(f'{key}={brief(as_given(x))}' for key, x in pairs)})"

        ours = call(self._ours, dict(zip(self._numpys[:2], self._ours[1:], strict=True)))
        message = f"the first argument ({brief(as_given(args[0]))}) may be the shape, or NumPy's {self._numpys[0]}."
        return invalid(TypeError, f"{message} Write {call(self._numpys, {})} for NumPy's meaning, or {ours}.")


def _is_written_as_shape(first: Any, parameters: Sequence[Any]) -> bool:
    """Whether `first` looks like a shape, as in ``normal(5)``, ``normal([2, 3])`` and ``uniform((2, 3), -1, 1)``."""
    if not _is_whole(first):
        return False
    if not parameters:
        return isinstance(first, tuple | list) or not check.holds_several(first)
    if len(parameters) == 1 and set(_as_shape(first) or ()) == {0}:
        return False  # more likely the origin
    return isinstance(first, tuple) and all(type(x) in (int, float) or not check.holds_several(x) for x in parameters)


def _is_whole(thing: Any) -> bool:
    """Whether it is an integer or a vector of them."""
    if type(thing) is int:
        return True
    if isinstance(thing, tuple | list | range):
        return all(type(each) is int or (_is_whole(each) and not check.holds_several(each)) for each in thing)
    if hasattr(thing := as_given(thing), "dtype"):
        return bool(thing.dtype.kind in "iu" and thing.ndim <= 1)
    return type(thing) is int


def _as_shape(thing: Any) -> Shape | None:
    """`thing` as a shape, or None if it cannot be one. Tensors are not read, so a length in a tensor counts as 1."""
    if not _is_whole(thing):
        return None
    items = as_given(thing) if check.holds_several(thing) else [thing]
    lengths = (1,) * len(items) if is_placed(items) else tuple(1 if is_placed(n) else int(as_given(n)) for n in items)
    return None if any(length < 0 for length in lengths) else lengths


def _suit_numpy(args: Sequence[Any]) -> bool:
    """Whether `args` are valid in NumPy's order: up to two parameters, then a size that they broadcast to."""
    shapes = [shape_of(each, "each parameter") for each in args[:2]]
    try:
        common = broadcast_shapes(*shapes)
    except ValueError:
        return False
    if len(args) < 3 or args[2] is None:
        return True
    return (size := _as_shape(args[2])) is not None and fits(common, size)
