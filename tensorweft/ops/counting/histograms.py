"""Histograms: a search among the edges, then a count. Nothing is read from the device."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, numeric, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import HostData, backend_of, cast, classify, convert_to_tensor, host_array
from tensorweft.ops._shared.host_operands import is_placed, on_host
from tensorweft.ops.counting.bincount import dense_bincount
from tensorweft.ops.creation.basic import arange, array
from tensorweft.ops.elementwise import isfinite, maximum, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import part, ravel, reshaped
from tensorweft.ops.sorting.searching import comparable, search

__all__ = ["histogram", "histogram2d"]


class _Binned(NamedTuple):
    bins: Tensor
    """Each element's bin. For an element outside all bins it is negative, or the number of bins."""
    edges: Tensor


def _among_edges(x: Tensor, edges: Any, exact: bool = False) -> Tensor:
    values, table = map(detached, comparable({"x": x, "bins": edges}, exact=exact))
    return where(values == part(table, 0, slice(-1, None)), table.size - 2, search(table, values, "right") - 1)


def _given_edges(x: Tensor, bins: Any, exact: bool, keeps_dtype: bool = False) -> _Binned:
    """Bin `x` by explicit edges. Float edges from the host get the dtype of `x`, unless `keeps_dtype` is set."""
    source = classify(bins, "bins")
    check.kind(source.dtype, "biuf", "real", "bins")
    placed = is_placed(source)
    dtype = inexact(x.dtype) if not (placed or keeps_dtype) and source.dtype.kind == "f" else None
    edges = array(source) if placed else array(bins, dtype, device=x.device)
    if edges.ndim != 1 or edges.size == 0:
        raise invalid(
            ValueError, f"bins must be a number or a vector of edges, but has shape {edges.shape}. Reshape it."
        )
    if isinstance(source, HostData):
        numbers = host_array(source, "bins", dtypes.float64)
        if (numbers[1:] < numbers[:-1]).any():
            raise invalid(ValueError, f"the edges in bins must rise, but are {brief(numbers.tolist())}. Sort them.")
    else:
        later, message = part(edges, 0, slice(1, None)), "the edges in bins must rise, but fall to {value}. Sort them."
        assertions.forbid(later < part(edges, 0, slice(-1)), ValueError, message, later)
    if not (exact or placed) and x.dtype.kind == source.dtype.kind == "f":
        bins = array(bins, x.dtype, device=x.device)
    return _Binned(_among_edges(x, bins, exact and not placed), edges)


def _even_edges(low: Tensor, high: Tensor, count: int, dtype: DType) -> Tensor:
    """Evenly spaced edges, computed in the same order as NumPy's `linspace` so that they round alike."""
    low, high = cast(low, working_dtype(dtype)), cast(high, working_dtype(dtype))
    margin = cast(low == high, low.dtype) / 2
    low, high = low - margin, high + margin
    steps = arange(count + 1, device=low.device)
    return cast(where(steps == count, high, steps * ((high - low) / count) + low), dtype)


def _over_the_data(x: Tensor, count: int) -> _Binned:
    if x.dtype.kind == "f":
        message = "the data must be finite to give a range, but holds {value}. Pass range=."
        assertions.forbid(~isfinite(x), ValueError, message, x)
    low, high = x.min(), x.max()
    edges = _even_edges(low, high, count, inexact(x.dtype))
    if x.dtype.kind == "f":
        return _Binned(_among_edges(x, edges), edges)
    start = cast(low, dtypes.uint64)
    span = cast(high, dtypes.uint64) - start
    firsts = part(_first_integers(start, span, count), 0, slice(1, -1))
    return _Binned(where(span == 0, count // 2, search(firsts, cast(x, dtypes.uint64) - start, "right")), edges)


def _first_integers(start: Tensor, span: Tensor, count: int) -> Tensor:
    """For each evenly spaced edge, the distance from `start` to the first integer at or above it. All are uint64."""
    device = span.device
    steps, rest = arange(count + 1, dtype=dtypes.uint64, device=device), span % count
    firsts = steps * (span // count) + (steps * rest + (count - 1)) // count

    # An edge that should be whole lies just above that in NumPy if its float64 step was rounded up, and the excess
    # survives both the multiplication and the addition of the start. That integer then falls in the bin below.
    powers = array([2**bit for bit in range(64)], dtypes.uint64, device=device)

    def bits(number: Tensor) -> Tensor:
        return search(powers, number, "right")

    step_bits = bits((span << 31) // count) - 31
    scales = array([pow(2, bit, count) for bit in range(96)], dtypes.uint64, device=device)
    dropped = rest * unchecked_take(scales, 53 - step_bits) % count  # by the step's 53 bits, in counts of a last place
    excess = where(2 * dropped > count, count - dropped, 0)
    grown = cast(maximum(bits(firsts) - step_bits, 0), dtypes.uint64)
    survives_product = (2 * steps * excess) > (count << grown)
    survives_sum = bits(cast(abs(cast(start + firsts, dtypes.int64)), dtypes.uint64)) <= bits(firsts)
    return firsts + ((steps * rest % count == 0) & (span < 2**32) & survives_product & survives_sum)


def _bounds(limits: Any) -> tuple[float, float]:
    bounds = [float(each) for each in limits] if check.holds_several(limits) else []
    if len(bounds) != 2 or not -math.inf < bounds[0] <= bounds[1] < math.inf:
        raise invalid(ValueError, f"range must be two finite numbers in order, but got {brief(limits)}. Correct it.")
    low, high = bounds
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _binned(x: Tensor, bins: Any, limits: Any, *, exact: bool, rounds_range: bool) -> _Binned:
    """Find the bin of each element of `x`.

    With `exact`, elements are compared with edges from the host before those are rounded to the dtype of `x`.
    `rounds_range` limits that to explicit edges: those computed from a range are rounded first.
    """
    check.kind(x.dtype, "biuf", "real", "x")
    if isinstance(bins, str):
        raise invalid(ValueError, f"bins={bins!r} would read the data to choose a number. Pass a number or edges.")
    if check.holds_several(bins):
        return _given_edges(x, bins, exact, keeps_dtype=hasattr(bins, "dtype"))
    count = check.whole_number(bins, "bins")
    if count < 1:
        raise invalid(ValueError, f"bins must be positive, but got {count}. Use 1 or more.")
    if limits is None and x.size:
        return _over_the_data(x, count)
    if check.holds_several(limits) and (is_placed(limits) or backend_of(limits)):
        ends = array(limits, device=x.device)
        if ends.shape != (2,):
            raise invalid(ValueError, f"range must be two numbers, but has shape {ends.shape}. Pass (low, high).")
        message = "range must be two finite numbers in order, but holds {value}. Correct it."
        assertions.forbid(~isfinite(ends) | (ends[0] > ends[1]), ValueError, message, ends)
        edges = _even_edges(ends[0], ends[1], count, inexact(x.dtype))
        return _Binned(_among_edges(x, edges), edges)
    bounds = limits if check.holds_several(limits) else _bounds((0, 1) if limits is None else limits)
    edges = on_host(lambda *ends: np.linspace(*_bounds(ends), count + 1), *bounds)
    return _given_edges(x, edges, exact and not rounds_range)


def _backend_among(*arguments: Any) -> Backend | None:
    """The backend of the first tensor among `arguments`, looking also inside pairs of edges or ranges."""
    nested = (_backend_among(*each) for each in arguments if isinstance(each, list | tuple) and len(each) == 2)
    return backend_of(arguments) or next(filter(None, nested), None)


def _check_finite(x: Any, name: str, bins: Any, limits: Any) -> None:
    """If the range is to be taken from host data, check that the data is finite."""
    source = classify(x, name)
    if limits is not None or check.holds_several(bins) or isinstance(source, Tensor) or source.dtype.kind != "f":
        return
    if not np.isfinite(host_array(source, name, dtypes.float64)).all():
        raise invalid(ValueError, f"{name} must be finite to give a range, but is {brief(x)}. Pass range=.")


def _counts(bins: Tensor, weights: Any, data: Tensor, size: int) -> Tensor:
    if weights is None:
        return dense_bincount(bins, None, size)
    weights = convert_to_tensor(weights, "weights", backend=data.device)
    if weights.shape != data.shape:
        message = f"weights (shape {weights.shape}) must have the shape of the data ({data.shape})."
        raise invalid(ValueError, f"{message} Reshape them, or pass None to count occurrences.")
    return dense_bincount(bins, ravel(cast(weights, numeric(weights.dtype))), size)


def _density(counts: Tensor, *all_edges: Tensor) -> Tensor:
    shares = cast(counts, working_dtype(counts.dtype))
    shares = shares / shares.sum()
    for axis, edges in enumerate(all_edges):
        edges = cast(edges, working_dtype(edges.dtype))
        widths = part(edges, 0, slice(1, None)) - part(edges, 0, slice(-1))
        shares = shares / reshaped(widths, (widths.size, *[1] * (counts.ndim - 1 - axis)))
    return shares


@op
def histogram(
    x: TensorLike,
    /,
    bins: TensorLike = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """How many elements fall in each bin, and the edges. A bin holds its left edge, and the last its right one too.

    `bins` is the edges, or a number of even bins over `range`, which defaults to that of `x`. Counts are int32,
    or sums of `weights`, or with `density` scaled to an integral of 1.

    >>> counts, edges = tw.histogram([1, 2, 2, 5], bins=2)
    >>> counts.tolist(), edges.tolist()
    ([3, 1], [1.0, 3.0, 5.0])
    """
    data = convert_to_tensor(x, "x", backend=_backend_among(bins, range, weights))
    _check_finite(x, "x", bins, range)
    places, edges = _binned(ravel(data), bins, range, exact=hasattr(x, "dtype"), rounds_range=True)
    counts = _counts(places, weights, data, edges.size - 1)
    return _density(counts, edges) if density else counts, edges


@op
def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The `histogram` of the points (x, y), with x along its first axis, and the edges of both axes.

    `bins` serves both axes, or is a pair with one for each. `range` is a pair of ranges.

    >>> tw.histogram2d([0, 0, 1], [0, 1, 1], bins=2)[0].tolist()
    [[1, 1], [0, 1]]
    """
    backend = _backend_among(x, y, bins, range, weights)
    xs, ys = convert_to_tensor(x, "x", backend=backend), convert_to_tensor(y, "y", backend=backend)
    if xs.shape != ys.shape or xs.ndim != 1:
        message = f"x and y must be vectors of one length, but have shapes {xs.shape} and {ys.shape}."
        raise invalid(ValueError, f"{message} Flatten them.")
    both_bins = (bins[0], bins[1]) if check.holds_several(bins) and len(bins) == 2 else (bins, bins)
    if range is not None and not (check.holds_several(range) and len(range) == 2):
        raise invalid(ValueError, f"range must have an entry for x and for y, but got {brief(range)}. Pass a pair.")
    binned, ranges = [], (None, None) if range is None else range
    for name, data, given, count, limits in zip("xy", (xs, ys), (x, y), both_bins, ranges, strict=True):
        _check_finite(given, name, count, limits)
        binned.append(_binned(data, count, limits, exact=hasattr(given, "dtype"), rounds_range=False))
    (rows, x_edges), (columns, y_edges) = binned
    height, width = x_edges.size - 1, y_edges.size - 1
    places = where((columns >= 0) & (columns < width), rows * width + columns, -1)
    counts = reshaped(_counts(places, weights, xs, height * width), (height, width))
    return _density(counts, x_edges, y_edges) if density else counts, x_edges, y_edges
