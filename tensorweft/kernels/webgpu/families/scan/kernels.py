"""Cumulative sums and products, by reduce-then-scan: reduce each chunk, scan those results, then scan each chunk.

One shader serves the first step and the last. An axis of one chunk needs only the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, CumProd, CumSum, Multiply
from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.families.reduction.kernels import chunk_axes, chunk_space, chunked_shape
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/scan/scan.wgsl")
_CHUNK = 64


@dataclass(frozen=True)
class ScanProgram:
    """Launch it with the output, x, and a partial result for each chunk.

    The step "reduce" writes those. "carried" reads each as the result of all that comes before its chunk, and "alone"
    ignores them.
    """

    accumulator: Accumulator
    vectorized: bool
    exclusive: bool
    step: Literal["reduce", "carried", "alone"]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, carries = layouts
        parameters = self.accumulator.parameters(x.dtype)
        unscales = self.accumulator.scaled and x.dtype.kind == "f"
        rounds = self.accumulator.combiner == Add and x.dtype.kind in "fc"
        if rounds:
            parameters["identity"] = f"{parameters['type']}(negative_zero())"
        code = _TEMPLATE.fill(
            **parameters,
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
            "chunk": _CHUNK,
            "x_stride": x.strides[-1],
            "out_stride": out.strides[-1],
            "exclusive": self.exclusive,
            "reduces": self.step == "reduce",
            "carried": self.step == "carried",
        }
        space = chunk_space(x, _CHUNK, len(x.shape), {"out": out}, {"carries": carries})
        return Shader(code, operands, space, uniforms, carries.size, work=64 * _CHUNK)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [chunk_axes(layout, unit) for layout, unit in zip(layouts, (_CHUNK, _CHUNK, 1), strict=True)]


def _scan_last_axis(accumulator: Accumulator, vectorized: bool, exclusive: bool, out: GpuArray, x: GpuArray) -> None:
    context, shape, partial = x.context, chunked_shape(x.shape, _CHUNK), accumulator.partial
    if shape[-1] > 1:
        sums, carries = allocate(context, shape, partial), allocate(context, shape, partial)
        launch(ScanProgram(accumulator, vectorized, exclusive, "reduce"), out, x, sums)
        _scan_last_axis(accumulator, vectorized, True, carries, sums)
        launch(ScanProgram(accumulator, vectorized, exclusive, "carried"), out, x, carries)
    else:
        unused = allocate(context, (), partial)
        launch(ScanProgram(accumulator, vectorized, exclusive, "alone"), out, x, unused.broadcast_to(shape))


def scan(combiner: str, x: GpuArray, axis: int, *, exclusive: bool = False) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, x.shape, x.dtype)
    accumulator = Accumulator(combiner, x.dtype)
    if x.dtype.kind == "f" and x.dtype.itemsize < 4:
        return cast(scan(combiner, cast(x, dtypes.float32), axis, exclusive=exclusive), x.dtype)
    out, layout = allocate(x.context, x.shape, x.dtype), x.layout
    # Only vectors use vec4s: two rows of a matrix may share one, and two invocations would then write it.
    vectorized = x.ndim == 1 and layout.source == "buffer" and layout.contiguous and layout.offset % 4 == 0
    _scan_last_axis(
        accumulator, vectorized, exclusive, out.view(axis_last(out.layout, axis)), x.view(axis_last(layout, axis))
    )
    return out


@register_kernel(CumSum, "webgpu")
def cumsum(x: GpuArray, axis: int) -> GpuArray:
    return scan(Add, x, axis)


@register_kernel(CumProd, "webgpu")
def cumprod(x: GpuArray, axis: int) -> GpuArray:
    return scan(Multiply, x, axis)
