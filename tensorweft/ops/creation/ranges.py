"""Evenly spaced samples, and grids of them."""

import math
import numbers
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import inexact, promote, real_dtype, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import elementwise
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import (
    HostData,
    HostTracer,
    backend_of,
    cast,
    classify,
    common_operands,
    convert_to_tensor,
    convert_together,
    host_array,
)
from tensorweft.ops._shared.host_operands import as_given, number_dtypes
from tensorweft.ops.creation.basic import array, asarray, finite_number, progression
from tensorweft.ops.manipulation.reshaping import broadcast_arrays, moveaxis, reshape

__all__ = ["geomspace", "linspace", "logspace", "meshgrid"]


def _are_numbers(*things: object) -> bool:
    return all(isinstance(each[()] if isinstance(each, np.ndarray) else each, numbers.Number) for each in things)


def _dtype_for(dtype: DTypeLike | None, *ends: Any) -> DType:
    """The dtype of samples between ends that are Python or NumPy numbers, or jit's tracers of them."""
    is_complex = any(np.iscomplexobj(as_given(end)) for end in ends)
    return as_dtype((complex if is_complex else float) if dtype is None else dtype, *number_dtypes(dtype, *ends))


def _ends(dtype: DTypeLike | None, device: DeviceLike | None, **ends: Any) -> tuple[DType, list[Tensor]]:
    """The result's dtype, and the ends of the ranges, broadcast together in the dtype to compute in."""
    backend = (device is None and backend_of(ends.values())) or find_backend(device)
    if all(_are_numbers(end) or (isinstance(end, HostTracer) and not end.ndim) for end in ends.values()):
        dtype = _dtype_for(dtype, *ends.values())  # a traced number gets the dtype that the number would
        own = _dtype_for(None, *ends.values())
        working = working_dtype(promote([dtype, complex if own.kind == "c" else float]) if dtype.kind in "fc" else own)
        ends = {name: convert_to_tensor(end, name, dtype=working, backend=backend) for name, end in ends.items()}

    def computed_as(promoted: DType) -> DType:
        """Integers must not pass through float32 on their way to a result of 64 bits."""
        if promoted.kind in "fc" or dtype is None:
            return inexact(promoted)
        return as_dtype(float, as_dtype(dtype, promoted))

    tensors = [asarray(x, device=backend.device) for x in common_operands(ends, computed_as, backend).values()]
    wanted = tensors[0].dtype if dtype is None else as_dtype(dtype, tensors[0].dtype)
    check.broadcastable(dict(zip(ends, tensors, strict=True)))
    return wanted, list(broadcast_arrays(*(cast(x, working_dtype(promote([x.dtype, wanted]))) for x in tensors)))


def _between(start: Tensor, stop: Tensor, num: int, endpoint: bool) -> Tensor:
    steps = progression(0, 1, num, real_dtype(start.dtype), start.device)
    values = reshape(steps, (num, *[1] * start.ndim)) * ((stop - start) / max(num - endpoint, 1)) + start
    if endpoint and num > 1:
        values[-1] = stop
    return values


def _between_numbers(
    start: Any, stop: Any, num: int, endpoint: bool, dtype: DType, device: DeviceLike | None
) -> Tensor:
    if dtype.kind == "c":
        real, imag = (
            _between_numbers(pick(start), pick(stop), num, endpoint, real_dtype(dtype), device)
            for pick in (np.real, np.imag)
        )
        return elementwise.from_parts(real, imag)
    if dtype.kind == "f" and not (math.isfinite(start) and math.isfinite(stop)):
        return _from_numpy(np.linspace, dtype, 0, device, num, endpoint, start=start, stop=stop)
    start, stop = finite_number(start, "start"), finite_number(stop, "stop")
    if dtype.kind != "f":  # float64's last bit decides which integer a value rounds down to
        if dtype.kind in "iu":
            host_array(HostData([math.floor(start), math.floor(stop)][: 1 + endpoint], dtype), "the range", dtype)
        return array(np.linspace(start, stop, num, endpoint, dtype=dtype._stored), dtype, device=device)
    shrink = 4 if max(abs(start), abs(stop)) > 2.0**120 else 1  # else the span may be too large for the dtype
    step = (stop / shrink - start / shrink) / max(num - endpoint, 1)
    values = progression(start / shrink, step, num, dtype, device)
    if shrink > 1:
        values *= shrink
        values[:1] = start
    if endpoint and num > 1:
        values[-1] = stop
    return values


@op
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`. An integer dtype rounds them down.

    Ends of 64 bits, such as NumPy's ``t.min()``, give float64. If the ends are tensors, the samples run along a new
    `axis`. With `retstep` the spacing is returned too.

    >>> tw.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    (num,), endpoint = check.shape(check.length(num, "num")), bool(endpoint)
    intervals = num - endpoint if num > endpoint else float("nan")
    if _are_numbers(start, stop):
        check.axis(axis, 1)
        wanted = _dtype_for(dtype, start, stop)
        values = _between_numbers(start, stop, num, endpoint, wanted, device)
        step: Any = (np.asarray(stop).item() - np.asarray(start).item()) / intervals
        return (values, array(step, inexact(wanted), device=device)) if retstep else values
    wanted, (first, last) = _ends(dtype, device, start=start, stop=stop)
    values = moveaxis(_between(first, last, num, endpoint), 0, axis)
    values = cast(values // 1 if wanted.kind in "iu" else values, wanted)
    return (values, cast((last - first) / intervals, inexact(wanted))) if retstep else values


@op
def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`base` to the power of each value of a `linspace`.

    >>> tw.logspace(0, 3, 4).tolist()
    [1.0, 10.0, 100.0, 1000.0]
    """
    (num,) = check.shape(check.length(num, "num"))
    if _are_numbers(start, stop, base):
        return _from_numpy(np.logspace, dtype, axis, device, num, endpoint, start=start, stop=stop, base=base)
    wanted, (first, last, bases) = _ends(dtype, device, start=start, stop=stop, base=base)
    return cast(moveaxis(bases ** _between(first, last, num, bool(endpoint)), 0, axis), wanted)


@op
def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before.

    >>> tw.geomspace(1, 8, 4).tolist()
    [1.0, 2.0, 4.0, 8.0]
    """
    (num,) = check.shape(check.length(num, "num"))
    for name, end in (("start", start), ("stop", stop)):
        if isinstance(source := classify(end, name), HostData) and not np.all(host_array(source, name, dtypes.bool_)):
            raise invalid(ValueError, f"{name} must not be 0, but is {brief(end)}. Use linspace, or a small number.")
    if _are_numbers(start, stop):
        return _from_numpy(np.geomspace, dtype, axis, device, num, endpoint, start=start, stop=stop)
    wanted, (first, last) = _ends(dtype, device, start=start, stop=stop)
    turn = first / abs(first)
    exponents = _between(elementwise.log2(first / turn), elementwise.log2(last / turn), num, bool(endpoint))
    values = elementwise.exp2(exponents) * turn
    values[:1] = first
    if endpoint and num > 1:
        values[-1] = last
    return cast(moveaxis(values, 0, axis), wanted)


def _from_numpy(
    space: Any, dtype: DTypeLike | None, axis: int, device: DeviceLike | None, num: int, endpoint: bool, **ends: Any
) -> Tensor:
    """Make the samples with NumPy in float64, since a power magnifies any rounding of its exponent."""
    check.axis(axis, 1)
    wanted = _dtype_for(dtype, *ends.values())
    wide = {
        name: complex(end) if wanted.kind == "c" or np.iscomplexobj(end) else float(end) for name, end in ends.items()
    }
    return array(host.quietly().run(space, num=num, endpoint=endpoint, **wide), wanted, device=device)


@view_op
def meshgrid(*arrays: TensorLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector repeated along the axes of the others. With "xy" the first two axes are swapped.

    With `sparse` they are left to broadcast. With ``copy=False`` they are views, read-only where they repeat.

    >>> [grid.tolist() for grid in tw.meshgrid([1, 2], [3, 4])]
    [[[1, 2], [1, 2]], [[3, 3], [4, 4]]]
    """
    check.one_of(indexing, ("xy", "ij"), "indexing")
    xs = convert_together(arrays)
    axes = [1, 0, *range(2, len(xs))] if indexing == "xy" and len(xs) > 1 else list(range(len(xs)))
    lines = [reshape(x, [x.size if i == axis else 1 for i in range(len(xs))]) for x, axis in zip(xs, axes, strict=True)]
    grids = lines if sparse else broadcast_arrays(*lines)
    return tuple(grid._snapshot() if copy else grid for grid in grids)
