"""What a workgroup does to a row by itself: a bitonic sort of a short one, and the selection of its top k."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tensorweft.engine import dtypes
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide, ceil_power_of_two
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.sorting.keys import DIGITS, Order
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_SORT = Template("families/sorting/sort_rows.wgsl")
_TOP_K = Template("families/sorting/top_k.wgsl")

SORTED_ROW = 512
"""Up to this length, sorting a row is quicker than selecting from it."""
_MOST_ENTRIES = 4096  # for more, a radix sort is quicker
_SELECTION_BYTES = 6400  # the counters and the scan of top_k.wgsl
_LONGEST_CHUNK = 2**15  # top_k.wgsl counts in 16 bits


def _capacity(x: GpuArray, free_bytes: int) -> int:
    """The entries that fit in so much workgroup memory."""
    entry_bytes = max(x.dtype.itemsize, 4) + 4
    return min(ceil_power_of_two(free_bytes // entry_bytes + 1) // 2, _MOST_ENTRIES)


def _longest_uncut(x: GpuArray) -> int:
    """The launcher cannot cut what one workgroup takes. So many elements leave bindings for every operand."""
    return x.context.limits.binding_size // (2 * max(x.dtype.itemsize, 4))


def longest_row(x: GpuArray) -> int:
    """The longest row that `SortRows` takes."""
    return min(_capacity(x, x.context.tuning.workgroup_bytes), _longest_uncut(x))


def largest_k(x: GpuArray) -> int:
    """The largest k that `top_k` takes."""
    return min(_capacity(x, x.context.tuning.workgroup_bytes - _SELECTION_BYTES), _longest_uncut(x) // 4)


@dataclass(frozen=True)
class SortRows:
    """Launch it with a matrix for each of `outputs`, and x. Narrower outputs get the start of each sorted row."""

    order: Order
    outputs: tuple[Literal["values", "positions"], ...]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        x, named = layouts[-1], dict(zip((*self.outputs, "x"), layouts, strict=True))
        rows, length = x.shape
        length_bits = max((length - 1).bit_length(), 2)
        capacity = max(2**length_bits, 1024)
        code = _SORT.fill(
            **self.order.parameters(x.dtype),
            capacity=capacity,
            gives_values="values" in named,
            gives_positions="positions" in named,
        )
        operands = [Operand(name, as_bits(named[name].dtype), "read" if name == "x" else "write") for name in named]
        uniforms = {
            "length": length,
            "length_bits": length_bits,
            "kept": layouts[0].shape[1],
            "x_step": x.strides[1],
            "flip": self.order.flip,
        }
        space = IndexSpace([rows], {name: [layout.strides[0]] for name, layout in named.items()})
        invocations = ceil_divide(rows, capacity >> length_bits) * 256
        return Shader(code, operands, space, uniforms, invocations, capacity // 16 * length_bits**2, 256)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[SplitAxis("row"), None]] * len(layouts)


@dataclass(frozen=True)
class ChunksTopK:
    """Launch it with the outputs for values and positions, which have k for each chunk, then x and its positions."""

    order: Order
    k: int
    chunk: int
    sorts: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        values, positions, x, sources = layouts
        (rows, length), bits, padded = x.shape, as_bits(x.dtype), max(ceil_power_of_two(self.k), 4)
        operands = [
            Operand("values", bits, "write"),
            Operand("positions", positions.dtype, "write"),
            Operand("x", bits),
            Operand("sources", sources.dtype),
        ]
        strides = {
            "start": [0, self.chunk],
            "values": [values.strides[0], self.k],
            "positions": [positions.strides[0], self.k],
            "x": [x.strides[0], self.chunk],
            "sources": [sources.strides[0], self.chunk],
        }
        uniforms = {
            "length": length,
            "chunk": self.chunk,
            "k": self.k,
            "sorted_length": padded * self.sorts,
            "digits": self.order.digits,
            "flip": self.order.flip,
        }
        code = _TOP_K.fill(**self.order.parameters(x.dtype), capacity=max(padded, 256))
        space = IndexSpace([rows, ceil_divide(length, self.chunk)], strides)
        work = 4096 + self.chunk + 8 * padded
        return Shader(code, operands, space, uniforms, math.prod(space.lengths) * DIGITS, work, DIGITS)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[SplitAxis("row"), SplitAxis("chunk", unit)] for unit in (self.k, self.k, self.chunk, self.chunk)]


def top_k(values: GpuArray, positions: GpuArray, x: GpuArray, order: Order) -> None:
    """Fill the outputs from the matrix x. Each pass keeps k of each chunk, until one chunk is left."""
    context, (rows, k), longest = x.context, values.shape, min(_LONGEST_CHUNK, _longest_uncut(x))
    fills_gpu = rows * DIGITS >= context.tuning.full_occupancy
    last_chunk = longest if fills_gpu else min(max(8192, 16 * k), longest)
    sources = iota(context, (x.shape[1],), dtypes.int32).broadcast_to(x.shape)
    while (length := x.shape[1]) > last_chunk:
        chunk = min(max(math.isqrt(length * k), 8 * k, 2048), longest)  # so that both passes have chunks alike
        whole, rest = divmod(length, chunk)
        shape = (rows, whole * k + min(rest, k))
        kept = x.new_empty(*shape), sources.new_empty(*shape)
        launch(ChunksTopK(order, k, chunk, sorts=False), *kept, x, sources)
        x, sources = kept
    launch(ChunksTopK(order, k, length, sorts=True), values, positions, x, sources)
