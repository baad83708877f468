"""Validating arguments. Checks of tensors take them by keyword, so that a message can name the argument."""

import functools
import math
import operator
from collections.abc import Collection, Iterable
from typing import Any, TypeGuard

import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import UnknownValueError, brief, invalid, user_line
from tensorweft.engine.shapes import Shape, broadcast_shapes, fits as fits
from tensorweft.engine.tensor import Tensor

_MANY = 10**6
_JUST_INT = frozenset([int])
MAX_RANK = 64  # NumPy's
_MOST_ELEMENTS = 2**59  # NumPy counts bytes in 63 bits, and an element has up to 16


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except UnknownValueError:
            raise
        except TypeError:
            pass
    raise invalid(TypeError, f"{name} must be an integer, but got {brief(value)}. Convert it with int().")


def real_number(value: Any, name: str) -> float:
    if not isinstance(value, str | bytes):
        try:
            return float(value)
        except UnknownValueError:
            raise
        except (TypeError, ValueError):
            pass
    raise invalid(TypeError, f"{name} must be a real number, but got {brief(value)}. Convert it with float().")


def is_unknown(value: Any) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor whose elements cannot be read, because jit traces it or vmap batches it."""
    return isinstance(value, Tensor) and not value._current().readable


def offset(value: Any, name: str) -> Any:
    """An integer that no shape depends on. Under jit or vmap it may therefore stay a 0-d tensor."""
    return value if is_unknown(value) and not value.shape and value.dtype.kind in "iu" else whole_number(value, name)


def offsets(values: Any, name: str) -> tuple[Any, ...]:
    """One `offset`, or a sequence of them."""
    if not holds_several(values):
        return (offset(values, name),)
    if isinstance(values, Tensor) and not is_unknown(values):
        values = values.tolist()  # one read
    return tuple(offset(value, f"each of {name}") for value in values)


def distance(start: Any, stop: Any) -> int:
    """``stop - start`` as a Python int. The bounds may be traced or batched, if their difference is constant."""
    if start is not None and stop is not None:
        ends = [offset(each, "each bound") for each in (start, stop)]
        forms: list[Any] = [({}, each) if type(each) is int else each._current().linear_form() for each in ends]
        first, last = forms
        if first and last and first[0] == last[0]:
            return int(last[1] - first[1])
        value = (ends[1] - ends[0])._current()
        while not value.readable and hasattr(value, "inner"):  # unwrap the batch, to see all examples
            value = value.inner
        if value.readable:
            lengths = Tensor(value).numpy().view(f"i{value.dtype.itemsize}")
            if len(np.unique(lengths)) == 1:
                return int(lengths.flat[0])
    raise invalid(
        UnknownValueError,
        f"{user_line()} has a range whose length depends on the elements of a tensor, but jit and vmap need fixed "
        "shapes. Write it as x[i : i + n] with a constant n, mask with tw.where, or name the argument in "
        "static_argnums or static_argnames.",
    )


def length(value: Any, name: str) -> int:
    number = whole_number(value, name)
    if number < 0:
        raise invalid(ValueError, f"{name} must not be negative, but got {number}. Use 0 for an empty result.")
    return number


def room(number: int, bytes_each: int, what: str) -> None:
    """Raise a MemoryError if the host cannot hold `number` things of that size.

    Call it before a Python loop over them, which would take a long time to run out of memory by itself.
    """
    if number > _MANY:
        try:
            np.empty(number * bytes_each, np.uint8)
        except (MemoryError, OverflowError, ValueError):
            raise invalid(
                MemoryError, f"the host has no room for {number:,} {what}. Work on fewer at a time."
            ) from None


def count(items: Any) -> int:
    """Like `len`, but it also takes a range that is too long for `len`."""
    return max(0, -((items.start - items.stop) // items.step)) if type(items) is range else len(items)


def holds_several(values: Any) -> bool:
    """Whether `values` is a sequence, and not one number, a string or a 0-d array."""
    return isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "ndim", None) != 0


def sequence(values: Any, name: str) -> list[Any]:
    if not holds_several(values):
        raise invalid(TypeError, f"{name} must be a sequence of tensors, but got {brief(values)}. Put it in a list.")
    return list(values)


def whole_numbers(values: Any, name: str) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    if type(values) is int:
        return (values,)
    if type(values) in (tuple, list) and _JUST_INT.issuperset(map(type, values)):
        return tuple(values)
    if holds_several(values):
        if isinstance(values, Tensor):
            values = values.tolist()  # one read
        elif type(values) is range:
            room(count(values), 40, f"numbers in {name}")
        return tuple(value if type(value) is int else whole_number(value, f"each of {name}") for value in values)
    return (whole_number(values, name),)


def shape(lengths: Any) -> Shape:
    result = whole_numbers(lengths, "shape")
    if any(each < 0 for each in result):
        raise invalid(ValueError, f"lengths must not be negative, but got shape {result}. Use 0 for an empty axis.")
    if len(result) > MAX_RANK:
        raise invalid(ValueError, f"a tensor has at most {MAX_RANK} axes, but got {len(result)}. Merge some.")
    if math.prod(filter(None, result)) >= _MOST_ELEMENTS:
        raise invalid(ValueError, f"shape {result} has more elements than can be addressed. Use a smaller one.")
    return result


def axis(value: Any, ndim: int) -> int:
    """An axis as a non-negative number."""
    number = whole_number(value, "axis")
    if not -ndim <= number < ndim:
        remedy = f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "A 0-d tensor has no axes."
        raise invalid(np.exceptions.AxisError, f"axis {number} is out of range for {ndim} axes. {remedy}")
    return number % ndim


def distinct_axes(values: Any, ndim: int) -> tuple[int, ...]:
    return _distinct_axes(whole_numbers(values, "axis"), ndim)


@functools.lru_cache(maxsize=1024)
def _distinct_axes(given: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    result = tuple(axis(value, ndim) for value in given)
    if len(set(result)) != len(result):
        raise invalid(ValueError, f"axes must differ, but got {given} for {ndim} axes. Name each axis once.")
    return result


def axes(values: Any, ndim: int) -> tuple[int, ...]:
    """The sorted axes that a reduction runs over. None means all, and so do 0 and -1 for a 0-d tensor, as in NumPy."""
    if values is None or (ndim == 0 and type(values) is int and values in (0, -1)):
        return tuple(range(ndim))
    if type(values) is int:
        return (axis(values, ndim),)
    return tuple(sorted(distinct_axes(values, ndim)))


def span(positions: slice, length: int) -> range:
    """The positions that a slice picks on an axis of this length. Equal selections give equal ranges."""
    try:
        picked = range(length)[positions]
    except UnknownValueError:
        raise
    except (TypeError, ValueError) as error:
        message = f"a slice takes integers or None, and a step other than 0, but got {brief(positions)}. Correct it."
        raise invalid(type(error), message) from None
    if picked[1:]:  # in a page, len() stops at 2**31, and the axis of a sparse tensor may not
        return picked
    return range(picked.start, picked.start + 1) if picked else range(0)


def within(start: int, stop: int, shape: Shape, axis: int) -> range:
    """The range from `start` to `stop`. Unlike a slice it is not clipped: it must lie within the axis."""
    if not 0 <= start <= stop <= shape[axis]:
        message = f"the range from {start} to {stop} does not lie within axis {axis} of shape {shape}."
        raise invalid(IndexError, f"{message} Keep 0 <= start <= stop <= {shape[axis]}.")
    return span(slice(start, stop), shape[axis])


def one_of(value: Any, choices: Collection[str], name: str) -> None:
    if not (isinstance(value, str) and value in choices):
        known = ", ".join(map(repr, choices))
        raise invalid(ValueError, f"{name} cannot be {brief(value)}. Use one of {known}.")


def layout(order: Any) -> None:
    """Check NumPy's ``order=`` argument."""
    if order is not None:
        one_of(order, ("C", "F", "A", "K"), "order")


def broadcastable(tensors: dict[str, Tensor]) -> Shape:
    try:
        return broadcast_shapes(*[tensor._value.shape for tensor in tensors.values()])
    except ValueError:
        shapes = " and ".join(f"{name} (shape {tensor.shape})" for name, tensor in tensors.items())
        raise invalid(
            ValueError,
            f"{shapes} cannot be broadcast together: counted from the end, their axes must match or be 1. "
            "Reshape one, or add an axis with x[..., None].",
        ) from None


def broadcasts_to(given: Shape, target: Shape, name: str) -> None:
    if not fits(given, target):
        raise invalid(
            ValueError,
            f"{name} (shape {given}) cannot be broadcast to shape {target}: counted from the end, each of its axes "
            "must match or be 1. Reshape it.",
        )


def kind(dtype: DType, kinds: str, wanted: str, name: str) -> None:
    if dtype.kind not in kinds:
        raise invalid(TypeError, f"{name} must be {wanted}, but got {dtype}. Convert with astype or dtype=.")


def integer(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        kind(tensor.dtype, "iu", "of an integer dtype", name)


def rank(*, at_least: int = 0, at_most: int = MAX_RANK, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not at_least <= tensor.ndim <= at_most:
            bound = f"{at_least} or more" if tensor.ndim < at_least else f"at most {at_most}"
            raise invalid(ValueError, f"{name} must have {bound} axes, but has shape {tensor.shape}. Reshape it.")
