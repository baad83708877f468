"""Stable sorts and searches.

What is sorted is rows of *records*, of one word or two: the bits of an element, or its key and its position. Long rows
take a radix sort, four bits a pass from the lowest: count each chunk's digits, scan the counts, move the records.
It needs no barriers, atomics or workgroup memory. Short rows take one pass, which ranks each record among the rest.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, ArgSort, SearchSorted, Sort
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.indexing.kernels import take
from tensorweft.kernels.webgpu.families.scan.kernels import scan
from tensorweft.kernels.webgpu.launch.launcher import apply, launch
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_RADIX = Template("families/sorting/radix.wgsl")
_RANK = Template("families/sorting/rank.wgsl")
_SEARCH = Template("families/sorting/search.wgsl")

_DIGIT_BITS = 4
_DIGITS = 2**_DIGIT_BITS

_KEYS = {
    **dict.fromkeys((dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64), "x"),
    dtypes.bool_: "min(x, 1u)",
    dtypes.int8: "x ^ 0x80u",
    dtypes.int16: "x ^ 0x8000u",
    dtypes.int32: "x ^ 0x80000000u",
    dtypes.int64: "x ^ vec2u(0u, 0x80000000u)",
    dtypes.float16: "float_key(x, 0x8000u, 0x7c00u)",
    dtypes.bfloat16: "float_key(x, 0x8000u, 0x7f80u)",
    dtypes.float32: "float_key(x, 0x80000000u, 0x7f800000u)",
    dtypes.complex64: "complex_key(x)",
}
"""For each dtype, the WGSL that turns an element's bits `x` into an unsigned integer that sorts as the element does."""

_POSITION = Map(("x",), {"uint64": "x.y"}, typed=True)
_POSITION_IN_ROW = Map(("row", "x"), {"uint64": "i32(x.y % row)"}, typed=True)


class Order(NamedTuple):
    key: str
    """The WGSL for the key of a record `x`."""
    bits: int
    """How many of the key's bits count."""
    descending: bool

    def parameters(self, record: DType) -> dict[str, Hashable]:
        return {"type": wgsl_type(as_bits(record)), "key": self.key, "wide": self.bits > 32}


@dataclass(frozen=True)
class Radix:
    """Launch it with the counts, of shape (rows, digits, chunks), and the records, to count their digits.

    To move the records, launch it with the scanned counts, the records, the output and an iota along its rows. If the
    launcher cuts the output, each piece ignores the records that belong outside it.
    """

    order: Order
    shift: int
    chunk: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        counts, x, *target = layouts
        rows, _, chunks = counts.shape
        operands = [
            Operand("counts", counts.dtype, "read" if target else "write"),
            Operand("x", as_bits(x.dtype), vectorized=True),
        ]
        strides = {"start": [0, self.chunk], "x": [x.strides[0], self.chunk], "counts": list(counts.strides[::2])}
        uniforms = {
            "length": x.shape[1],
            "chunk": self.chunk,
            "digit_stride": counts.strides[1],
            "shift": self.shift,
            "flip": -self.order.descending,
        }
        if target:
            out, positions = target
            operands += [Operand("out", as_bits(out.dtype), "write"), Operand("positions", positions.dtype)]
            strides["out"], uniforms["piece_length"] = [out.strides[0], 0], out.shape[1]
        code = _RADIX.fill(**self.order.parameters(x.dtype), moves=bool(target))
        return Shader(code, operands, IndexSpace([rows, chunks], strides), uniforms, rows * chunks, 128 * self.chunk)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        row, position = SplitAxis("row"), SplitAxis("position")
        counts, records = (row, None, SplitAxis("chunk")), (row, SplitAxis("chunk", self.chunk))
        return (counts, records, (row, position), (position,))[: len(layouts)]


@dataclass(frozen=True)
class Rank:
    """Launch it with the output and the records."""

    order: Order

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x = layouts
        rows, length = x.shape
        strides = {"start": [0, 4], "row": [x.strides[0], 0], "out": [out.strides[0], 0]}
        space = IndexSpace([rows, ceil_divide(length, 4)], strides)
        operands = [Operand("out", as_bits(out.dtype), "write"), Operand("x", as_bits(x.dtype))]
        uniforms = {"length": length, "flip": -self.order.descending}
        code = _RANK.fill(**self.order.parameters(x.dtype))
        return Shader(code, operands, space, uniforms, math.prod(space.lengths), 64 * length)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[SplitAxis("row"), None]] * 2


def _by_rank(records: GpuArray, order: Order) -> GpuArray:
    out = allocate(records.context, records.shape, records.dtype)
    launch(Rank(order), out, records)
    return out


def _by_digit(records: GpuArray, order: Order, shift: int) -> GpuArray:
    context, (rows, length) = records.context, records.shape
    program = Radix(order, shift, context.tuning.sort_chunk)
    counts = allocate(context, (rows, _DIGITS, ceil_divide(length, program.chunk)), dtypes.uint32)
    launch(program, counts, records)
    starts = scan(Add, counts.with_shape((rows, counts.size // rows)), 1, exclusive=True)
    out = allocate(context, records.shape, records.dtype)
    launch(program, starts.with_shape(counts.shape), records, out, iota(context, (length,)))
    return out


def _sorted(records: GpuArray, order: Order) -> GpuArray:
    """The records are contiguous, and not empty."""
    context, shape = records.context, records.shape
    records = records.with_shape((records.size // shape[-1], shape[-1]))
    if shape[-1] <= context.tuning.ranked_row:
        return _by_rank(records, order).with_shape(shape)
    for shift in range(0, order.bits, _DIGIT_BITS):
        records = _by_digit(records, order, shift)
    return records.with_shape(shape)


def _key_bits(dtype: DType) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def _contiguous(x: GpuArray, dtype: DType) -> GpuArray:
    """The bits of x's elements, in `dtype`."""
    usable = x.dtype is dtype and x.layout.contiguous and x.layout.source == "buffer"
    return x if usable else apply(COPY, x.shape, dtype, x)


@register_kernel(Sort, "webgpu")
def sort(x: GpuArray, descending: bool) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, x.shape, x.dtype)
    records = _contiguous(x, x.dtype if x.dtype.itemsize >= 4 else dtypes.uint32)  # whole words need no atomics
    return _contiguous(_sorted(records, Order(_KEYS[x.dtype], _key_bits(x.dtype), descending)), x.dtype)


@functools.cache
def _with_positions(dtype: DType, word: str) -> Map:
    expression = f"vec2u(({_KEYS[dtype]}){word}, position)"
    return Map(("position", "x"), {wgsl_type(as_bits(dtype)): expression}, typed=True, moves_bits=True)


@register_kernel(ArgSort, "webgpu")
def argsort(x: GpuArray, descending: bool) -> GpuArray:
    context, shape, wide = x.context, x.shape, x.dtype.itemsize == 8
    if x.size == 0:
        return allocate(context, shape, dtypes.int32)
    order = Order("x.x", min(_key_bits(x.dtype), 32), descending)
    program = _with_positions(x.dtype, ".x" if wide else "")
    records = _sorted(apply(program, shape, dtypes.uint64, iota(context, shape), x), order)
    if wide:  # sorted by the low word so far
        positions = apply(_POSITION, shape, dtypes.uint32, records)
        moved = take(_contiguous(x, x.dtype).with_shape((x.size,)), positions.with_shape((x.size,)), 0)
        records = apply(_with_positions(x.dtype, ".y"), shape, dtypes.uint64, positions, moved.with_shape(shape))
        records = _sorted(records, order)
    return apply(_POSITION_IN_ROW, shape, dtypes.int32, constant(context, shape[-1], dtypes.uint32), records)


@dataclass(frozen=True)
class Search:
    """Launch it with zeros for the output, the values and the table."""

    right: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, values, table = layouts
        bits = as_bits(table.dtype)
        code = _SEARCH.fill(type=wgsl_type(bits), key=_KEYS[table.dtype], wide=table.dtype.itemsize == 8)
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
