"""Finding the places of values in a sorted vector."""

from typing import Any, Literal

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.host import quietly
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import promote
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import SearchSorted
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import (
    HostData,
    HostTracer,
    backend_of,
    cast,
    classify,
    common_operands,
    host_array,
    realize,
    shape_of,
)
from tensorweft.ops._shared.host_operands import as_given, from_host, is_placed
from tensorweft.ops.elementwise import from_parts, maximum, minimum, where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.indexing.gathering import integers, take, unchecked_take
from tensorweft.ops.manipulation.reshaping import flip, part

__all__ = ["digitize", "searchsorted"]


def comparable(operands: dict[str, Any], backend: Backend | None = None, *, exact: bool = False) -> list[Tensor]:
    """Convert two operands to one dtype, such that all comparisons between their elements keep their exact results.

    Promotion alone would round large integers to float32. A Python integer takes the dtype of a float tensor, as it
    does everywhere. So do NumPy's scalars and Python's floats, unless `exact` is set.
    """
    backend = backend_of(operands.values()) or backend
    first, second = operands.values()
    if (_is_float_tensor(first) and type(as_given(second)) is int) or (
        _is_float_tensor(second) and type(as_given(first)) is int
    ):
        return list(common_operands(operands).values())
    sources = {name: _widened(classify(operand, name), name) for name, operand in operands.items()}
    kinds = {source.dtype.kind for source in sources.values()}
    dtype = promote(source.dtype for source in sources.values())
    if "f" not in kinds and "c" not in kinds:
        tensors = [realize(source, name, source.dtype, backend) for name, source in sources.items()]
        return [_as_uint64(x) if dtype.kind == "f" else cast(x, dtype) for x in tensors]
    in_float64 = any(is_placed(each) and each.dtype is dtypes.float64 for each in sources.values())
    exact = exact or (any(map(is_placed, sources.values())) and any(map(_is_float64_array, sources.values())))
    if "c" in kinds or in_float64 or (kinds == {"f"} and not exact):
        return list(common_operands(sources, backend=backend).values())
    return [_rounded_and_rest(source, name, backend) for name, source in sources.items()]


def _is_float_tensor(x: Any) -> bool:
    return is_placed(x) and x.dtype.kind == "f"


def _is_float64_array(source: Tensor | HostData) -> bool:
    """Whether `source` is a float64 NumPy array. A tensor is compared with one exactly, without leaving its device."""
    given = source._like if isinstance(source, HostTracer) else source
    is_array = isinstance(given, HostData) and isinstance(given.data, np.ndarray) and not given.is_numpy_scalar
    return is_array and source.dtype is dtypes.float64


def _widened(source: Tensor | HostData, name: str) -> Tensor | HostData:
    """If `source` holds Python integers, give it a dtype that is wide enough for them."""
    if isinstance(source, HostData) and source.dtype.kind == "i" and not isinstance(source.data, np.ndarray):
        for dtype in (dtypes.int32, dtypes.int64, dtypes.uint64):
            try:
                return HostData(host_array(source, name, dtype), dtype)
            except OverflowError:
                pass
    return source


def _as_uint64(x: Tensor) -> Tensor:
    """Map signed or unsigned integers to uint64, so that the two kinds compare correctly with each other.

    Each is shifted up by one. All negative values become 0, and all from 2**63 on become the same largest value.
    """
    return cast(maximum(x, -1) if x.dtype.kind == "i" else minimum(x, 2**63), dtypes.uint64) + 1


def _rounded_and_rest(source: Tensor | HostData, name: str, backend: Backend | None) -> Tensor:
    """Each number as a complex64: its nearest float32, and the remainder. Complex numbers sort in that same order."""
    if isinstance(source, HostData | HostTracer):
        pairs = from_host(lambda numbers: quietly().run(_split, numbers), source, name, dtypes.float64)
        return realize(classify(pairs, name), name, dtypes.complex64, backend)
    rounded = cast(source, dtypes.float32)
    if source.dtype.kind == "f" or source.dtype.itemsize < 4:
        return cast(rounded, dtypes.complex64)
    # The largest integers round to a power of two that their dtype lacks, and that wraps around to its least value.
    least, most = (int(each) for each in (np.iinfo(source.dtype).min, np.iinfo(source.dtype).max))
    beyond = rounded >= float(most + 1)
    rest = source - where(beyond, least, cast(where(beyond, 0, rounded), source.dtype))
    signed = dtypes.int32 if source.dtype.itemsize == 4 else dtypes.int64
    return from_parts(rounded, cast(cast(rest, signed), dtypes.float32))


def _split(numbers: Any) -> Any:
    pairs = numbers.astype(np.complex64)
    pairs.imag = np.where(np.isfinite(numbers), numbers - pairs.real, 0)
    return pairs


def search(table: Tensor, values: Tensor, side: str) -> Tensor:
    """Run SearchSorted on a sorted vector, and `values` of the same dtype."""
    return ENGINE.run_kernel(SearchSorted, {"table": table, "values": values}, {"side": side})


@op
def searchsorted(
    a: TensorLike, v: TensorLike, /, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None
) -> Tensor:
    """Where, as int32, each of `v` would go in the sorted vector `a`: before its equals, or with "right" after them.

    `sorter` is the `argsort` of an `a` that is not sorted. Integers are compared exactly, with floats too.

    >>> tw.searchsorted([1, 3, 3, 7], [3, 4.5], side="right").tolist()
    [3, 3]
    """
    check.one_of(side, ("left", "right"), "side")
    table, values = comparable({"a": a, "v": v}, backend_of([sorter]))
    check.rank(a=table, at_least=1, at_most=1)
    if sorter is not None:
        if (shape := shape_of(sorter, "sorter")) != table.shape:
            message = f"sorter (shape {shape}) must have the shape of a ({table.shape})."
            raise invalid(ValueError, f"{message} Pass argsort(a).")
        order = integers(sorter, "sorter", table)
        message = f"sorter must hold positions from 0 to {table.size - 1}, but holds {{value}}. Pass argsort(a)."
        check_within(order, 0, table.size - 1, message, ValueError)
        table = unchecked_take(table, order) if isinstance(order, Tensor) else take(table, order)
    return search(table, values, side)


@op
def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Tensor:
    """The bin, as int32, that each element falls in. Bins hold their left edge, or with `right` their right one.

    The edges `bins` rise or fall.

    >>> tw.digitize([0.5, 1.0, 9.0], [0, 1, 2]).tolist()
    [1, 2, 3]
    """
    sources = {"x": classify(x, "x"), "bins": classify(bins, "bins")}
    for name, source in sources.items():
        check.kind(source.dtype, "biuf", "real", name)
    values, edges = map(detached, comparable({"x": x, "bins": bins}))
    check.rank(bins=edges, at_least=1, at_most=1)
    side = "left" if right else "right"
    if isinstance(sources["bins"], HostData):
        if _falls(host_array(sources["bins"], "bins", dtypes.float64)):
            return edges.size - search(flip(edges, 0), values, side)
    elif edges.size > 1:
        falls = (part(edges, 0, slice(1)) > part(edges, 0, slice(-1, None))).reshape(())
        rising = where(falls, flip(edges, 0), edges)
        message = "bins must rise or fall throughout, but turn back. Sort them."
        assertions.forbid(part(rising, 0, slice(1, None)) < part(rising, 0, slice(-1)), ValueError, message)
        places = search(rising, values, side)
        return where(falls, edges.size - places, places)
    return search(edges, values, side)


def _falls(edges: Any) -> bool:
    falls = bool((edges[1:] < edges[:-1]).any())
    if falls and (edges[1:] > edges[:-1]).any():
        raise invalid(ValueError, f"bins must rise or fall throughout, but are {brief(edges.tolist())}. Sort them.")
    return falls
