"""Validating the constructors' arguments. Under jit, the checks of elements run on every call."""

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
from tensorweft.sparse._capacity import iota
from tensorweft.sparse._coo.coordinates import Coalescer, coalesce, mark_padding, sort_keys


def raise_where(name: str, bad: Tensor, describe: Callable[..., str], *shown: Tensor) -> None:
    """Raise for the first true element of `bad`. `describe` gets its position, and the rows of `shown` there."""

    def report(bad: Tensor, *shown: Tensor) -> None:
        at = int(bad.argmax())
        raise invalid(ValueError, describe(at, *(x[at].tolist() for x in shown)))

    if bad.size:
        call_back(name, report, bad, *shown, when=bad.any())


def check_is_deferred(x: Tensor) -> bool:
    """Whether a check of `x` should use the `Assert` kernel, whose message can show only one number.

    That spares a jitted call on a GPU the wait for the result.
    """
    return not x._readable() and not isinstance(x._value.backend, HostBackend)


def raise_for_row_vector(x: Tensor, bad: Tensor, rule: str, remedy: str, first: int = 0) -> None:
    """Raise where `bad` is true of `x`: a RaggedTensor's row splits, lengths or ids, from position `first` on."""
    if check_is_deferred(bad) and bad.size == 1:
        forbid(bad, ValueError, f"RaggedTensor: {rule}, but position {first} has {{value}}. {remedy}", x)
    elif check_is_deferred(bad):
        message = f"RaggedTensor: {rule}, but position {{value}} has a number that breaks this. {remedy}"
        forbid(bad, ValueError, message, iota(bad) + first)
    else:
        raise_where(
            "RaggedTensor", bad, lambda at, found: f"{rule}, but position {first + at} has {found}. {remedy}", x
        )


def checked_dense_shape(dense_shape: Any) -> Shape:
    shape = check.whole_numbers(dense_shape, "dense_shape")
    if len(shape) > check.MAX_RANK or not all(0 <= length < 2**62 for length in shape):
        message = f"dense_shape has up to {check.MAX_RANK} lengths from 0 to 2**62, but got {brief(shape)}."
        raise invalid(ValueError, f"{message} Spell out each length.")
    return shape


def as_integers(given: Any, name: str, ndim: int | None = None) -> Any:
    """`given` as integers: a tensor if it is one, and otherwise a NumPy array."""
    array: Any = on_host_or_device(given, name)
    if array.size:
        check.kind(array.dtype, "iu", "of an integer dtype", name)
    if ndim is not None and array.ndim != ndim:
        raise invalid(ValueError, f"{name} must have {ndim} axes, but has shape {array.shape}. Reshape it.")
    return array if array.dtype.kind in "iu" else array.astype("int32")


def as_values(values: Any, structure: Any) -> Tensor:
    """`values` as a tensor on the device of `structure`, the indices that go with them."""
    x = convert_to_tensor(values, "values", backend=backend_of([structure]))
    if (backend := backend_of([structure])) and backend.device != x.device:
        message = f"all tensors must be on one device, but got {x.device} and {backend.device}."
        raise invalid(ValueError, f"{message} Move one with to_device.")
    return x


def check_same_length(**counts: int) -> None:
    (first, one), (second, other) = counts.items()
    if one != other:
        message = f"{first} and {second} must be equally long, but have lengths {one} and {other}, so position"
        raise invalid(ValueError, f"{message} {min(one, other)} has no partner. Give one of each for every entry.")


def compute_then_move(function: Callable[[Tensor], Any], given: Any, device: Device) -> Any:
    """``function(given)``, a pytree of tensors, on `device`. Host data is processed on the host, even under jit."""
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


def coalesce_indices(name: str, indices: Tensor, shape: Sequence[int], checks: bool) -> Coalescer:
    """Coalesce `indices`, of shape (nnz, ndim). Those out of range raise if `checks`, and are dropped otherwise."""
    coords = [indices[:, axis] for axis in range(len(shape))]
    tests = ((each >= 0) & (each < length) for each, length in zip(coords, shape, strict=True))
    inside = functools.reduce(operator.and_, tests)

    def describe(at: int, row: list[int]) -> str:
        rule = f"indices must lie within {tuple(shape)}, but position {at} has {row if len(row) > 1 else row[0]}."
        return f"{rule} Count from 0, or enlarge dense_shape."

    if checks and check_is_deferred(indices):
        message = f"{name}: indices must lie within {tuple(shape)}, but position {{value}} has one outside."
        forbid(~inside, ValueError, f"{message} Count from 0, or enlarge dense_shape.", iota(inside))
        checks = False  # the error comes at the next read, so until then those entries must be dropped
    elif checks:
        raise_where(name, ~inside, describe, indices)
    coords = [each.copy() for each in mark_padding(None if checks else inside, coords, shape)]
    is_sorted = False
    if indices._readable():
        (keys,) = sort_keys(shape, coords)
        is_sorted = bool((part(keys, 0, slice(-1)) <= part(keys, 0, slice(1, None))).all())
    return coalesce(coords, shape, not checks, is_sorted=is_sorted)


def check_sorted(name: str, x: Tensor) -> None:
    before, after = part(x, 0, slice(-1)), part(x, 0, slice(1, None))

    def describe(at: int, before: int, after: int) -> str:
        return f"{name} must not decrease, but position {at + 1} has {after}, after {before}. Put the rows in order."

    if check_is_deferred(x):
        raise_for_row_vector(after, after < before, f"{name} must not decrease", "Put the rows in order.", 1)
    else:
        raise_where("RaggedTensor", after < before, describe, before, after)


def check_at_most(name: str, x: Tensor, most: int) -> Tensor:
    raise_for_row_vector(x, (x < 0) | (x > most), f"{name} must be from 0 to {most}", "Correct it.")
    return x


def checked_splits(splits: Tensor, count: int, checks: bool) -> Tensor:
    def is_not(number: int, at: int, rule: str) -> None:
        found, remedy = splits[at : at + 1], "Give the start of each row, and then the number of values."
        raise_for_row_vector(found, found != number, rule, remedy, at)

    if checks:
        is_not(0, 0, "row_splits must start at 0")
        check_sorted("row_splits", splits)
        is_not(count, len(splits) - 1, f"row_splits must end at the number of values ({count})")
    return cast(splits, dtypes.int32)
