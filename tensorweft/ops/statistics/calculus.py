"""Differences, integrals and interpolation of sampled functions."""

from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.host import quietly
from tensorweft.engine.dtypes import DType, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import inexact, promote, real_dtype, working_dtype
from tensorweft.engine.shapes import Axes, with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import (
    HostData,
    HostTracer,
    backend_of,
    cast,
    classify,
    common_operands,
    convert_to_tensor,
    shape_of,
)
from tensorweft.ops._shared.host_operands import as_given, from_host, is_placed, on_host
from tensorweft.ops.creation.basic import array
from tensorweft.ops.elementwise import clip, from_parts, imag, isnan, maximum, minimum, real, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import broadcast_to, part, reshaped
from tensorweft.ops.sorting.basic import argsort
from tensorweft.ops.sorting.searching import search

__all__ = ["diff", "gradient", "interp", "trapezoid"]


def _steps(x: Tensor, axis: int) -> Tensor:
    later, earlier = part(x, axis, slice(1, None)), part(x, axis, slice(-1))
    return later != earlier if x.dtype.kind == "b" else later - earlier


@view_op
def diff(
    x: TensorLike, /, n: int = 1, axis: int = -1, prepend: TensorLike | None = None, append: TensorLike | None = None
) -> Tensor:
    """Each element minus the one before, `n` times over; for bools, whether they differ.

    `prepend` and `append` are joined to `x` first. A single number among them is broadcast.

    >>> tw.diff([1, 4, 9], prepend=0).tolist()
    [1, 3, 5]
    """
    if check.length(n, "n") == 0:
        return convert_to_tensor(x, "x")[...]  # a view, as in NumPy
    given = {"prepend": prepend, "x": x, "append": append}
    pieces = common_operands({name: each for name, each in given.items() if each is not None or name == "x"})
    x = pieces["x"]
    check.rank(x=x, at_least=1)
    axis = check.axis(axis, x.ndim)
    if len(pieces) > 1:
        end = with_length(x.shape, axis, 1)
        x = concatenate([each if each.ndim else broadcast_to(each, end) for each in pieces.values()], axis)
    for _ in range(min(n, x.shape[axis] + 1)):
        x = _steps(x, axis)
    return x


def _difference(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """``a - b`` as `dtype`. Integers are subtracted before they are rounded, and do not wrap around."""
    if a.dtype.kind not in "iu" or a.dtype.itemsize < 4:
        return cast(a, dtype) - cast(b, dtype)
    distance = cast(cast(maximum(a, b) - minimum(a, b), as_dtype(f"uint{8 * a.dtype.itemsize}")), dtype)
    return where(a < b, -distance, distance)


def _rises(x: Tensor, axis: int, dtype: DType, apart: int = 1) -> Tensor:
    return _difference(part(x, axis, slice(apart, None)), part(x, axis, slice(-apart)), dtype)


def _widths(coordinates: Tensor | HostData, name: str, axis: int, like: Tensor, dtype: DType) -> Tensor:
    """The steps between coordinates, on the device of `like`, taken before they are rounded to `dtype`."""
    dtype = dtype if coordinates.dtype.kind == "c" else real_dtype(dtype)
    if isinstance(coordinates, HostData | HostTracer):
        wide = dtypes.complex128 if dtype.kind == "c" else dtypes.float64
        widths = from_host(lambda numbers: quietly().run(np.diff, numbers, axis=axis), coordinates, name, wide)
        return array(widths, dtype, device=like.device)
    return _rises(coordinates, axis, dtype)


def _result_dtype(x: Tensor, *sources: Tensor | HostData) -> DType:
    """The result's dtype. Host data counts as weak: as in NumPy's `gradient`, float64 coordinates do not widen it."""
    weak = {"c": complex, "f": float}
    others = [each.dtype if is_placed(each) else weak.get(each.dtype.kind, int) for each in sources]
    return inexact(promote([x.dtype, *others]))


def _even_slopes(f: Tensor, axis: int, step: Any, edge_order: int, dtype: DType) -> Tensor:
    inner = _rises(f, axis, dtype, 2) / (2 * step)
    head, tail = (
        _rises(each, axis, dtype) / step for each in (part(f, axis, slice(3)), part(f, axis, slice(-3, None)))
    )
    first, last = part(head, axis, slice(1)), part(tail, axis, slice(-1, None))
    if edge_order == 2:
        first, last = (
            1.5 * first - 0.5 * part(head, axis, slice(1, None)),
            1.5 * last - 0.5 * part(tail, axis, slice(1)),
        )
    return concatenate([first, inner, last], axis)


def _uneven_slopes(f: Tensor, axis: int, widths: Tensor, edge_order: int, dtype: DType) -> Tensor:
    """The slopes of the parabola through each three neighbours, from those of its two chords."""
    widths = reshaped(widths, with_length((1,) * f.ndim, axis, widths.size))
    chords = _rises(f, axis, dtype) / widths
    before, after = part(widths, axis, slice(-1)), part(widths, axis, slice(1, None))
    spans = before + after
    inner = (part(chords, axis, slice(-1)) * after + part(chords, axis, slice(1, None)) * before) / spans
    # A middle value that is not finite makes both chords NaN, though evenly spaced points do not depend on it.
    middle = where((before == after).all(), 0, part(f, axis, slice(1, -1)) * (after - before))
    inner = where(isnan(inner), _rises(f, axis, dtype, 2) / spans + middle, inner)
    first, last = part(chords, axis, slice(1)), part(chords, axis, slice(-1, None))
    if edge_order == 2:
        bends = _steps(chords, axis) / spans
        first = first - part(bends, axis, slice(1)) * part(widths, axis, slice(1))
        last = last + part(bends, axis, slice(-1, None)) * part(widths, axis, slice(-1, None))
    return concatenate([first, inner, last], axis)


@op
def gradient(f: TensorLike, /, *spacings: TensorLike, axis: Axes | None = None, edge_order: int = 1) -> Any:
    """The slope of sampled values by central differences: a tensor for one axis, a tuple for several.

    `spacings` are one step for all axes, or for each axis a step or its coordinates. At the ends the differences are
    one-sided, of order `edge_order`.

    >>> tw.gradient([0, 1, 4, 9], 0.5).tolist()
    [2.0, 4.0, 8.0, 10.0]
    """
    f = convert_to_tensor(f, "f", backend=backend_of(spacings))
    check.kind(f.dtype, "iufc", "numeric", "f")
    axes = tuple(range(f.ndim)) if axis is None else check.distinct_axes(axis, f.ndim)
    sources = [classify(each, "spacings") for each in spacings or [1]]
    if len(sources) == 1 and not shape_of(sources[0]):
        sources *= len(axes)
    if len(sources) != len(axes):
        raise invalid(TypeError, f"{len(spacings)} spacings do not suit {len(axes)} axes. Give one step, or one each.")
    if edge_order not in (1, 2):
        raise invalid(ValueError, f"edge_order is {brief(edge_order)}, which is no order. Use 1 or 2.")
    dtype = _result_dtype(f, *sources)
    wide, slopes = working_dtype(dtype), []
    for along, source in zip(axes, sources, strict=True):
        if f.shape[along] <= edge_order:
            message = f"order {edge_order} takes {edge_order + 1} elements, but axis {along} has {f.shape[along]}."
            raise invalid(ValueError, f"{message} Leave that axis out.")
        if not shape_of(source):
            given = source if isinstance(source, Tensor) else source.data
            step = cast(given, wide) if is_placed(given) else on_host(lambda each: np.asarray(each).item(), given)
            slopes.append(cast(_even_slopes(f, along, step, edge_order, wide), dtype))
        elif shape_of(source) == (f.shape[along],):
            widths = _widths(source, "spacings", 0, f, wide)
            slopes.append(cast(_uneven_slopes(f, along, widths, edge_order, wide), dtype))
        else:
            message = f"coordinates (shape {shape_of(source)}) must match axis {along} of f (shape {f.shape})."
            raise invalid(ValueError, f"{message} Give a vector of {f.shape[along]}, or one step.")
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@op
def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, of samples at the points `x` or a step `dx` apart.

    >>> tw.trapezoid([1, 2, 3], x=[0, 1, 3]).tolist()
    6.5
    """
    y = convert_to_tensor(y, "y", backend=backend_of([x, dx]))
    axis_of_y = check.axis(axis, y.ndim)
    from_end = axis_of_y - y.ndim
    source = classify(dx, "dx") if x is None else classify(x, "x")
    is_array = isinstance(as_given(dx if x is None else x), np.ndarray)
    dtype = inexact(promote([y.dtype, source.dtype])) if is_array else _result_dtype(y, source)
    y = cast(y, working_dtype(dtype))
    if x is None:
        widths = convert_to_tensor(dx, "dx", dtype=y.dtype, backend=y._value.backend)
    elif len(shape_of(source)) > 1:
        widths = _widths(source, "x", check.axis(axis, len(shape_of(source))), y, y.dtype)
    elif shape_of(source):
        widths = _widths(source, "x", 0, y, y.dtype)
        widths = reshaped(widths, (widths.size, *[1] * (-1 - from_end)))
    else:
        raise invalid(ValueError, "x must have an axis, but has shape (). Pass a step as dx=.")
    heights = part(y, axis_of_y, slice(1, None)) + part(y, axis_of_y, slice(-1))
    check.broadcastable({"the intervals of y": heights, "their widths": widths})
    return cast((heights * widths * 0.5).sum(from_end), dtype)


def _between(x: Tensor, xp: Tensor, fp: Tensor, below: Tensor) -> Tensor:
    """The line through the points at `below` and after it, for `x` from one to the other."""
    if fp.dtype.kind == "c":
        return from_parts(_between(x, xp, real(fp), below), _between(x, xp, imag(fp), below))
    widths = _rises(xp, 0, fp.dtype)
    slope = unchecked_take(_steps(fp, 0) / where(widths == 0, 1, widths), minimum(below, xp.size - 2))
    above = minimum(below + 1, xp.size - 1)
    offset, start, end = (
        _difference(x, unchecked_take(xp, below), fp.dtype),
        unchecked_take(fp, below),
        unchecked_take(fp, above),
    )
    line = slope * offset + start
    # Beside an infinite value, go from the other point, or stay level.
    other = where(start == end, start, slope * _difference(x, unchecked_take(xp, above), fp.dtype) + end)
    return where(isnan(line) & ~isnan(x), where(offset == 0, start, other), line)


@op
def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: float | None = None,
) -> Tensor:
    """The values at `x` of the broken line through the points (xp, fp), where `xp` rises.

    Outside them it is `left` and `right`, by default the nearest `fp`; or with `period` it repeats.

    >>> tw.interp([0.5, 9.0], [0, 1, 2], [10, 20, 0]).tolist()
    [15.0, 0.0]
    """
    points = {"x": x, "xp": xp}
    types = {name: classify(each, name).dtype for name, each in points.items()}
    for name, each in types.items():
        check.kind(each, "biuf", "real", name)
    whole_values = classify(fp, "fp").dtype.kind in "biu"  # as in JAX they do not take a 16-bit dtype from x
    rule = (lambda dtype: promote([dtype, inexact(dtypes.int32)])) if whole_values else inexact
    operands = common_operands({"x": x, "xp": xp, "fp": fp}, rule, backend_of([left, right]))
    dtype = operands["fp"].dtype
    x, xp, fp = (cast(each, working_dtype(dtype)) for each in operands.values())
    common = promote(types.values())
    if period is None and common.kind in "iu":  # floats cannot tell large ones apart
        whole = dtypes.uint64 if common.kind == "u" else dtypes.int64
        x, xp = common_operands(points, lambda _: whole, fp._value.backend).values()
    else:
        x, xp = real(x), real(xp)
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        message = f"xp and fp must be vectors of one length above 0, but have shapes {xp.shape} and {fp.shape}."
        raise invalid(ValueError, f"{message} Give a value for each point.")
    if period is not None:
        if not check.is_unknown(period) and period == 0:
            raise invalid(ValueError, "period must not be 0. Pass None for a function that does not repeat.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = argsort(xp)
        xp, fp = unchecked_take(xp, order), unchecked_take(fp, order)
        xp = concatenate([part(xp, 0, slice(-1, None)) - period, xp, part(xp, 0, slice(1)) + period])
        fp = concatenate([part(fp, 0, slice(-1, None)), fp, part(fp, 0, slice(1))])
    before, after = x < xp[0], x > xp[-1]
    if xp.size == 1:
        result = fp[0]
    else:
        inside = where(before | after, xp[0], x)  # an infinite x would make the gradients NaN
        result = _between(inside, xp, fp, clip(search(xp, inside, "right") - 1, 0, xp.size - 1))
    result = where(before, fp[0] if left is None else left, where(after, fp[-1] if right is None else right, result))
    return cast(result, dtype)
