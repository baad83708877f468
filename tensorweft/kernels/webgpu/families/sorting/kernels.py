"""Stable sorts, selections and searches, along the last axis.

A row that fits in workgroup memory is sorted there. A longer one takes a radix sort, or a radix select if only some
places matter. Software adapters have sorts of their own, and select by sorting.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import ArgPartition, ArgSort, Partition, SearchSorted, Sort, TopK
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.indexing.kernels import take
from tensorweft.kernels.webgpu.families.sorting import radix, rows, serial
from tensorweft.kernels.webgpu.families.sorting.keys import KEYS, Order
from tensorweft.kernels.webgpu.launch.launcher import apply, compact, launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_SEARCH = Template("families/sorting/search.wgsl")

_POSITION = Map(("x",), {"uint64": "x.y"}, typed=True)
_POSITION_IN_ROW = Map(("row", "x"), {"uint64": "i32(x.y % row)"}, typed=True)
_FLAT_POSITION = Map(("start", "x"), {"i32": "start + x"})


def _matrix(x: GpuArray) -> GpuArray:
    return reshape_in_buffer(x, (x.size // x.shape[-1], x.shape[-1]))


def _dense_rows(x: GpuArray) -> GpuArray:
    """`x` as a matrix, in whose rows the elements are adjacent."""
    x = _matrix(x)
    return x if x.layout.strides[1] == 1 else compact(x)


def _contiguous(x: GpuArray, dtype: DType) -> GpuArray:
    """The bits of x's elements, in `dtype`."""
    usable = x.dtype is dtype and x.layout.contiguous and x.layout.source == "buffer"
    return x if usable else apply(COPY, x.shape, dtype, x)


def _picked(x: GpuArray, positions: GpuArray) -> GpuArray:
    """``take_along_axis(x, positions, -1)``."""
    x, chosen = _contiguous(_matrix(x), x.dtype), _matrix(positions)
    if x.shape[0] > 1:
        chosen = apply(
            _FLAT_POSITION, chosen.shape, dtypes.int32, iota(x.context, x.shape, dtypes.int32)[:, :1], chosen
        )
    return take(x.with_shape((x.size,)), reshape_in_buffer(chosen, (chosen.size,)), 0).with_shape(positions.shape)


def _is_serial(x: GpuArray) -> bool:
    return x.context.tuning.sort_chunk is not None


def _is_short(x: GpuArray) -> bool:
    return not _is_serial(x) and x.shape[-1] <= rows.longest_row(x)


def _sorted(records: GpuArray, order: Order) -> GpuArray:
    """The records are contiguous words or pairs of words, and not empty."""
    chunk, matrix = records.context.tuning.sort_chunk, _matrix(records)
    return (radix.sort(matrix, order) if chunk is None else serial.sort(matrix, order, chunk)).with_shape(records.shape)


@register_kernel(Sort, "webgpu")
def sort(x: GpuArray, descending: bool) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, x.shape, x.dtype)
    order = Order.of(x.dtype, descending)
    if _is_short(x):
        out = x.new_empty(*x.shape)
        launch(rows.SortRows(order, ("values",)), _matrix(out), _matrix(x))
        return out
    records = _contiguous(x, x.dtype if x.dtype.itemsize >= 4 else dtypes.uint32)  # whole words need no atomics
    return _contiguous(_sorted(records, order), x.dtype)


@functools.cache
def _with_positions(dtype: DType, word: str) -> Map:
    expression = f"vec2u(({KEYS[dtype]}){word}, position)"
    return Map(("position", "x"), {wgsl_type(as_bits(dtype)): expression}, typed=True, moves_bits=True)


@register_kernel(ArgSort, "webgpu")
def argsort(x: GpuArray, descending: bool) -> GpuArray:
    context, shape, wide = x.context, x.shape, x.dtype.itemsize == 8
    if x.size == 0:
        return allocate(context, shape, dtypes.int32)
    order = Order.of(x.dtype, descending)
    if _is_short(x):
        out = allocate(context, shape, dtypes.int32)
        launch(rows.SortRows(order, ("positions",)), _matrix(out), _matrix(x))
        return out
    order = Order("x.x", min(order.bits, 32), descending)
    program = _with_positions(x.dtype, ".x" if wide else "")
    records = _sorted(apply(program, shape, dtypes.uint64, iota(context, shape), x), order)
    if wide:  # sorted by the low word so far
        positions = apply(_POSITION, shape, dtypes.uint32, records)
        moved = take(_contiguous(x, x.dtype).with_shape((x.size,)), positions.with_shape((x.size,)), 0)
        records = apply(_with_positions(x.dtype, ".y"), shape, dtypes.uint64, positions, moved.with_shape(shape))
        records = _sorted(records, order)
    return apply(_POSITION_IN_ROW, shape, dtypes.int32, constant(context, shape[-1], dtypes.uint32), records)


def _selects(x: GpuArray, places: tuple[int, ...]) -> bool:
    """Whether selecting these places is quicker than sorting. Keys of one digit are sorted in one pass."""
    return (
        x.size > 0
        and x.dtype.itemsize > 1
        and len({*places}) <= radix.MOST_PLACES
        and not (_is_serial(x) or _is_short(x))
    )


@register_kernel(Partition, "webgpu")
def partition(x: GpuArray, places: tuple[int, ...]) -> GpuArray:
    if not _selects(x, places):
        return sort(x, descending=False)
    out = x.new_empty(*x.shape)
    radix.partition(_matrix(out), _dense_rows(x), Order.of(x.dtype), places, gives_positions=False)
    return out


@register_kernel(ArgPartition, "webgpu")
def argpartition(x: GpuArray, places: tuple[int, ...]) -> GpuArray:
    if not _selects(x, places):
        return argsort(x, descending=False)
    out = allocate(x.context, x.shape, dtypes.int32)
    radix.partition(_matrix(out), _dense_rows(x), Order.of(x.dtype), places, gives_positions=True)
    return out


@register_kernel(TopK, "webgpu")
def top_k(x: GpuArray, k: int) -> tuple[GpuArray, GpuArray]:
    shape, length, order = (*x.shape[:-1], k), x.shape[-1], Order.of(x.dtype, descending=True)
    if 0 in shape:
        return x.new_empty(*shape), allocate(x.context, shape, dtypes.int32)
    selects = not _is_serial(x) and k <= rows.largest_k(x) and length > max(rows.SORTED_ROW, 2 * k)
    if selects or _is_short(x):
        values, positions = x.new_empty(*shape), allocate(x.context, shape, dtypes.int32)
        if selects:
            rows.top_k(_matrix(values), _matrix(positions), _dense_rows(x), order)
        else:
            launch(rows.SortRows(order, ("values", "positions")), _matrix(values), _matrix(positions), _matrix(x))
        return values, positions
    if 2 * k > length or not _selects(x, (k - 1,)):
        positions = argsort(x, descending=True)
        positions = positions if k == length else compact(positions[..., :k])  # which frees the rest
    else:
        largest = allocate(x.context, shape, dtypes.int32)
        radix.partition(_matrix(largest), _dense_rows(x), order, (k - 1,), gives_positions=True)
        positions = _picked(largest, argsort(_picked(x, largest), descending=True))
    return _picked(x, positions), positions


@dataclass(frozen=True)
class Search:
    """Launch it with zeros for the output, the values and the table."""

    right: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, values, table = layouts
        bits = as_bits(table.dtype)
        code = _SEARCH.fill(type=wgsl_type(bits), key=KEYS[table.dtype], wide=table.dtype.itemsize == 8)
        operands = [Operand("out", out.dtype, "atomic"), Operand("values", bits), Operand("table", bits)]
        space = IndexSpace.over(out.shape, {"out": out.strides, "values": values.strides})
        uniforms = {"length": table.size, "table_stride": table.strides[0], "right": self.right}
        return Shader(code, operands, space, uniforms, out.size, work=1024)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [aligned_axes(layouts[0].shape), aligned_axes(layouts[1].shape), [SplitAxis("table")]]


@register_kernel(SearchSorted, "webgpu")
def searchsorted(table: GpuArray, values: GpuArray, side: str) -> GpuArray:
    out = full(table.context, values.shape, 0, dtypes.int32)
    if table.size:
        launch(Search(side == "right"), out, values, table)
    return out
