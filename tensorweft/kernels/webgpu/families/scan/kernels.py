"""Cumulative sums and products, by reduce-then-scan: reduce each chunk, scan those results, then scan each chunk.

One shader serves the first step and the last. An axis of one chunk needs only the last. On a GPU the invocations of a
workgroup go through a chunk together, a tile at a time. On a software adapter each has a chunk of its own.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import Add, CumProd, CumSum, Multiply
from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis, ceil_divide, ceil_power_of_two
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.families.reduction.kernels import chunk_axes, chunk_space, chunked_shape
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last, is_aligned
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_SERIAL = Template("families/scan/scan.wgsl")
_TILED = Template("families/scan/scan_tiles.wgsl")

_WORKGROUP = 256
_RUN = 8
"""The consecutive elements that an invocation takes of a tile."""
_FEW_TILES = 8
"""So many tiles in turn take no longer than two more dispatches."""
_MOST_TILES = 256


class Chunks(NamedTuple):
    """How an axis is divided."""

    length: int
    lanes: int | None = None
    """The invocations that share a chunk, if workgroups scan tiles."""
    of_columns: bool = False
    """Whether neighbours in memory belong to different chunks."""


def _chunks(x: GpuArray) -> Chunks:
    """For scanning the last axis."""
    tuning, length, strides = x.context.tuning, x.shape[-1], x.layout.strides
    if tuning.reduction_invocations == 1:
        return Chunks(64)
    columns = math.prod(n for n, stride in zip(x.shape, strides, strict=True) if 0 < abs(stride) < abs(strides[-1]))
    lanes = min(ceil_power_of_two(ceil_divide(length, _RUN)), max(_WORKGROUP // ceil_power_of_two(columns), 8))
    tiles = ceil_divide(length, lanes * _RUN)
    # The chunks fill the GPU, and if they can they are few enough for one dispatch to scan their results.
    wanted = ceil_divide(tuning.full_occupancy, x.size // length * lanes)
    if tiles > _FEW_TILES and wanted > 1:
        tiles = ceil_divide(tiles, min(8 * wanted, lanes * _RUN * _FEW_TILES))
    longest = x.context.limits.binding_size // 8
    return Chunks(min(min(tiles, _MOST_TILES) * lanes * _RUN, longest), lanes, columns > 1)


@dataclass(frozen=True)
class ScanProgram:
    """Launch it with the output, x, and a partial result for each chunk.

    The step "reduce" writes those. "carried" reads each as the result of all that comes before its chunk, and "alone"
    ignores them.
    """

    accumulator: Accumulator
    chunks: Chunks
    vectorized: bool
    exclusive: bool
    step: Literal["reduce", "carried", "alone"]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        (out, x, carries), (chunk, lanes, of_columns) = layouts, self.chunks
        parameters = self.accumulator.parameters(x.dtype)
        unscales = self.accumulator.scaled and x.dtype.kind == "f"
        rounds = self.accumulator.combiner == Add and x.dtype.kind in "fc"
        if rounds:
            parameters["identity"] = f"{parameters['type']}(negative_zero())"
        parameters.update(
            step="a * b" if unscales else "operation(a, b)",
            unscaled="from_scaled(acc)" if unscales else "acc",
            carries_last=rounds,
            keeps_first=self.accumulator.combiner == Multiply and self.accumulator.dtype.kind == "c",
            vectorized=self.vectorized,
        )
        operands = [
            Operand("out", out.dtype, "write", self.vectorized),
            Operand("x", x.dtype, vectorized=self.vectorized),
            Operand("carries", carries.dtype, "write"),
        ]
        uniforms = {
            "length": x.shape[-1],
            "chunk": chunk,
            "x_stride": x.strides[-1],
            "out_stride": out.strides[-1],
            "exclusive": self.exclusive,
            "reduces": self.step == "reduce",
            "carried": self.step == "carried",
        }
        space = chunk_space(x, chunk, len(x.shape), {"out": out}, {"carries": carries})
        if lanes is None:
            return Shader(_SERIAL.fill(**parameters), operands, space, uniforms, carries.size, work=64 * chunk)
        uniforms |= {"lanes": lanes, "spacing": _WORKGROUP // lanes if of_columns else 1}
        code = _TILED.fill(**parameters, run=_RUN, vec4s=_RUN // 4)
        return Shader(code, operands, space, uniforms, carries.size * lanes, 64 * chunk // lanes, _WORKGROUP)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        units = (self.chunks.length, self.chunks.length, 1)
        return [chunk_axes(layout, unit) for layout, unit in zip(layouts, units, strict=True)]


def _scan_last_axis(accumulator: Accumulator, exclusive: bool, out: GpuArray, x: GpuArray) -> None:
    context, chunks, partial = x.context, _chunks(x), accumulator.partial
    shape = chunked_shape(x.shape, chunks.length)
    vectorized = is_aligned(out.layout, 4) and is_aligned(x.layout, 4)  # so that no two lines share a vec4
    program = functools.partial(ScanProgram, accumulator, chunks, vectorized, exclusive)
    if shape[-1] == 1:
        launch(program("alone"), out, x, allocate(context, (), partial).broadcast_to(shape))
        return
    sums, carries = (_partial_results(context, shape, partial, chunks) for _ in range(2))
    launch(program("reduce"), out, x, sums)
    _scan_last_axis(accumulator, True, carries, sums)
    launch(program("carried"), out, x, carries)


def _partial_results(context: KernelContext, shape: Shape, dtype: DType, chunks: Chunks) -> GpuArray:
    """An array for the chunks' results. Those of neighbouring columns are neighbours too."""
    if not chunks.of_columns:
        return allocate(context, shape, dtype)
    return allocate(context, (shape[-1], *shape[:-1]), dtype).transpose(*range(1, len(shape)), 0)


def scan(combiner: str, x: GpuArray, axis: int, *, exclusive: bool = False) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, x.shape, x.dtype)
    if x.dtype.kind == "f" and x.dtype.itemsize < 4 and x.context.tuning.reduction_invocations == 1:
        return cast(scan(combiner, cast(x, dtypes.float32), axis, exclusive=exclusive), x.dtype)
    out = allocate(x.context, x.shape, x.dtype)
    lines = (each.view(axis_last(each.layout, axis)) for each in (out, x))
    _scan_last_axis(Accumulator(combiner, x.dtype), exclusive, *lines)
    return out


@register_kernel(CumSum, "webgpu")
def cumsum(x: GpuArray, axis: int) -> GpuArray:
    return scan(Add, x, axis)


@register_kernel(CumProd, "webgpu")
def cumprod(x: GpuArray, axis: int) -> GpuArray:
    return scan(Multiply, x, axis)
