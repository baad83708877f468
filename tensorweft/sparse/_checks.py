"""Validating what the constructors are given. Under jit the checks of elements run on every call."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.backends.host import HostBackend
from tensorweft.engine.backends.protocol import Device
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Untraced
from tensorweft.ops._shared import check
from tensorweft.ops._shared.callbacks import call_back
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.assertions import forbid
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.manipulation.reshaping import part
from tensorweft.sparse._capacity import numbered
from tensorweft.sparse._coo.coordinates import Merger, keys_of, merger, padded_unless


def refuse(name: str, bad: Tensor, describe: Callable[..., str], *shown: Tensor) -> None:
    """Raise for the first true element of `bad`. `describe` gets its position, and the rows of `shown` there."""

    def report(bad: Tensor, *shown: Tensor) -> None:
        at = int(bad.argmax())
        raise invalid(ValueError, describe(at, *(x[at].tolist() for x in shown)))

    if bad.size:
        call_back(name, report, bad, *shown, when=bad.any())


def reports_late(x: Tensor) -> bool:
    """Whether a check goes through the GPU's status words. They hold one number, but a jitted call need not wait."""
    return not x._readable() and not isinstance(x._value.backend, HostBackend)


def refuse_element(x: Tensor, bad: Tensor, rule: str, remedy: str, first: int = 0) -> None:
    """For the vector that describes a RaggedTensor's rows. `x` is the part of it from position `first` on."""
    if reports_late(bad) and bad.size == 1:
        forbid(bad, ValueError, f"RaggedTensor: {rule}, but position {first} has {{value}}. {remedy}", x)
    elif reports_late(bad):
        message = f"RaggedTensor: {rule}, but position {{value}} has a number that breaks this. {remedy}"
        forbid(bad, ValueError, message, numbered(bad) + first)
    else:
        refuse("RaggedTensor", bad, lambda at, found: f"{rule}, but position {first + at} has {found}. {remedy}", x)


def lengths_of(dense_shape: Any) -> Shape:
    shape = check.whole_numbers(dense_shape, "dense_shape")
    if len(shape) > check.MAX_RANK or not all(0 <= length < 2**62 for length in shape):
        message = f"dense_shape has up to {check.MAX_RANK} lengths from 0 to 2**62, but got {brief(shape)}."
        raise invalid(ValueError, f"{message} Spell out each length.")
    return shape


def integers(given: Any, name: str, ndim: int | None = None) -> Any:
    """A tensor, or a NumPy array for what is on the host."""
    array: Any = on_host_or_device(given, name)
    if array.size:
        check.kind(array.dtype, "iu", "of an integer dtype", name)
    if ndim is not None and array.ndim != ndim:
        raise invalid(ValueError, f"{name} must have {ndim} axes, but has shape {array.shape}. Reshape it.")
    return array if array.dtype.kind in "iu" else array.astype("int32")


def values_beside(values: Any, structure: Any) -> Tensor:
    x = convert_to_tensor(values, "values", backend=backend_of([structure]))
    if (backend := backend_of([structure])) and backend.device != x.device:
        message = f"all tensors must be on one device, but got {x.device} and {backend.device}."
        raise invalid(ValueError, f"{message} Move one with to_device.")
    return x


def same_count(**counts: int) -> None:
    (first, one), (second, other) = counts.items()
    if one != other:
        message = f"{first} and {second} must be equally long, but have lengths {one} and {other}, so position"
        raise invalid(ValueError, f"{message} {min(one, other)} has no partner. Give one of each for every entry.")


def where_they_are(function: Callable[[Tensor], Any], given: Any, device: Device) -> Any:
    """``function(given)``, a tree of tensors on `device`. What is on the host is worked on there, even under jit."""
    is_tensor = isinstance(given, Tensor)
    with contextlib.nullcontext() if is_tensor else Untraced():
        made = function(convert_to_tensor(given, "indices", dtype=given.dtype, backend=device if is_tensor else "cpu"))

    def moved(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return getattr(x, "_make", type(x))(map(moved, x))
        if not isinstance(x, Tensor):
            return x
        with Untraced():
            array = x.numpy()
        return convert_to_tensor(array, "indices", dtype=x.dtype, backend=device)

    return made if is_tensor else moved(made)


def arranged(name: str, indices: Tensor, shape: Sequence[int], checks: bool) -> Merger:
    """For a row of coordinates for each entry. Those out of range are an error if it `checks`, and else are dropped."""
    coords = [indices[:, axis] for axis in range(len(shape))]
    tests = ((each >= 0) & (each < length) for each, length in zip(coords, shape, strict=True))
    inside = functools.reduce(operator.and_, tests)

    def describe(at: int, row: list[int]) -> str:
        rule = f"indices must lie within {tuple(shape)}, but position {at} has {row if len(row) > 1 else row[0]}."
        return f"{rule} Count from 0, or enlarge dense_shape."

    if checks and reports_late(indices):
        message = f"{name}: indices must lie within {tuple(shape)}, but position {{value}} has one outside."
        forbid(~inside, ValueError, f"{message} Count from 0, or enlarge dense_shape.", numbered(inside))
        checks = False  # the work goes on until the next read, without those entries
    elif checks:
        refuse(name, ~inside, describe, indices)
    coords = [each.copy() for each in padded_unless(None if checks else inside, coords, shape)]
    is_sorted = False
    if indices._readable():
        (keys,) = keys_of(shape, coords)
        is_sorted = bool((part(keys, 0, slice(-1)) <= part(keys, 0, slice(1, None))).all())
    return merger(coords, shape, not checks, is_sorted=is_sorted)


def check_rising(name: str, x: Tensor) -> None:
    before, after = part(x, 0, slice(-1)), part(x, 0, slice(1, None))

    def describe(at: int, before: int, after: int) -> str:
        return f"{name} must not decrease, but position {at + 1} has {after}, after {before}. Put the rows in order."

    if reports_late(x):
        refuse_element(after, after < before, f"{name} must not decrease", "Put the rows in order.", 1)
    else:
        refuse("RaggedTensor", after < before, describe, before, after)


def check_within(name: str, x: Tensor, most: int) -> Tensor:
    refuse_element(x, (x < 0) | (x > most), f"{name} must be from 0 to {most}", "Correct it.")
    return x


def checked_splits(splits: Tensor, count: int, checks: bool) -> Tensor:
    def is_not(number: int, at: int, rule: str) -> None:
        found, remedy = splits[at : at + 1], "Give the start of each row, and then the number of values."
        refuse_element(found, found != number, rule, remedy, at)

    if checks:
        is_not(0, 0, "row_splits must start at 0")
        check_rising("row_splits", splits)
        is_not(count, len(splits) - 1, f"row_splits must end at the number of values ({count})")
    return cast(splits, dtypes.int32)
