"""Stable sorts with no barriers, atomics or workgroup memory, all of which are slow on software adapters.

Long rows take a radix sort, four bits a pass from the lowest: count each chunk's digits, scan the counts, move the
records. Short rows take one pass, which ranks each record among the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine import dtypes
from tensorweft.kernel_names import Add
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.scan.kernels import scan
from tensorweft.kernels.webgpu.families.sorting.keys import Order
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_RADIX = Template("families/sorting/serial_radix.wgsl")
_RANK = Template("families/sorting/rank.wgsl")

_RANKED_ROW = 128
_DIGIT_BITS = 4
_DIGITS = 2**_DIGIT_BITS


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
            "flip": self.order.flip,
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
        uniforms = {"length": length, "flip": self.order.flip}
        code = _RANK.fill(**self.order.parameters(x.dtype))
        return Shader(code, operands, space, uniforms, math.prod(space.lengths), 64 * length)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[SplitAxis("row"), None]] * 2


def _by_rank(records: GpuArray, order: Order) -> GpuArray:
    out = allocate(records.context, records.shape, records.dtype)
    launch(Rank(order), out, records)
    return out


def _by_digit(records: GpuArray, order: Order, shift: int, chunk: int) -> GpuArray:
    context, (rows, length) = records.context, records.shape
    program = Radix(order, shift, chunk)
    counts = allocate(context, (rows, _DIGITS, ceil_divide(length, program.chunk)), dtypes.uint32)
    launch(program, counts, records)
    starts = scan(Add, counts.with_shape((rows, counts.size // rows)), 1, exclusive=True)
    out = allocate(context, records.shape, records.dtype)
    launch(program, starts.with_shape(counts.shape), records, out, iota(context, (length,)))
    return out


def sort(records: GpuArray, order: Order, chunk: int) -> GpuArray:
    """Sort the rows of a contiguous matrix. An invocation takes `chunk` records."""
    if records.shape[1] <= _RANKED_ROW:
        return _by_rank(records, order)
    for shift in range(0, order.bits, _DIGIT_BITS):
        records = _by_digit(records, order, shift, chunk)
    return records
