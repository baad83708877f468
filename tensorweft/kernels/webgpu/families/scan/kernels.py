"""Running sums and products, by reduce-then-scan: total each chunk, scan the totals, then scan each chunk.

One shader takes both steps. A short axis needs only the second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, CumProd, CumSum, Multiply
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.families.reduction.accumulators import Totals
from tensorweft.kernels.webgpu.families.reduction.kernels import chunk_axes, chunked_shape, walk_chunks
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last, broadcast
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_CHUNK = 64


@dataclass(frozen=True)
class Scan:
    """Launch it with the output, x, and a partial result for each chunk.

    The step "totals" writes those; "carried" reads them as all that comes before each chunk; "alone" ignores them.
    """

    totals: Totals
    quads: bool
    exclusive: bool
    step: Literal["totals", "carried", "alone"]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, carries = layouts
        holes = self.totals.holes(x.dtype)
        unscales = self.totals.scaled and x.dtype.kind == "f"
        rounds = self.totals.combiner == Add and x.dtype.kind in "fc"
        holes.update(
            identity=f"{holes['type']}(negative_zero())" if rounds else holes["identity"],
            step="a * b" if unscales else "operation(a, b)",
            unscaled="from_scaled(total)" if unscales else "total",
            carries_last=rounds,
            keeps_first=self.totals.combiner == Multiply and self.totals.dtype.kind == "c",
            quads=self.quads,
        )
        operands = [
            Operand("out", out.dtype, "write", self.quads),
            Operand("x", x.dtype, quads=self.quads),
            Operand("carries", carries.dtype, "write"),
        ]
        params = {
            "length": x.shape[-1],
            "chunk": _CHUNK,
            "x_step": x.strides[-1],
            "out_step": out.strides[-1],
            "exclusive": self.exclusive,
            "totals": self.step == "totals",
            "carried": self.step == "carried",
        }
        walk = walk_chunks(x, _CHUNK, len(x.shape), {"out": out}, {"carries": carries})
        return Shader("accumulator scan", holes, operands, walk, params, carries.size, work=64 * _CHUNK)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [chunk_axes(layout, unit) for layout, unit in zip(layouts, (_CHUNK, _CHUNK, 1), strict=True)]


def _scan_last_axis(totals: Totals, quads: bool, exclusive: bool, out: GpuArray, x: GpuArray) -> None:
    context, shape, partial = x.context, chunked_shape(x.shape, _CHUNK), totals.partial
    if shape[-1] > 1:
        sums, carries = allocate(context, shape, partial), allocate(context, shape, partial)
        launch(Scan(totals, quads, exclusive, "totals"), out, x, sums)
        _scan_last_axis(totals, quads, True, carries, sums)
        launch(Scan(totals, quads, exclusive, "carried"), out, x, carries)
    else:
        unused = allocate(context, (), partial)
        launch(Scan(totals, quads, exclusive, "alone"), out, x, unused.view(broadcast(unused.layout, shape)))


def scan(combiner: str, x: GpuArray, axis: int, *, exclusive: bool = False) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, x.shape, x.dtype)
    totals = Totals(combiner, x.dtype)
    if x.dtype.kind == "f" and x.dtype.itemsize < 4:
        return cast(scan(combiner, cast(x, dtypes.float32), axis, exclusive=exclusive), x.dtype)
    out, layout = allocate(x.context, x.shape, x.dtype), x.layout
    # The rows of a matrix may share a quad, which then has no one owner.
    quads = x.ndim == 1 and layout.source == "buffer" and layout.contiguous and layout.offset % 4 == 0
    _scan_last_axis(totals, quads, exclusive, out.view(axis_last(out.layout, axis)), x.view(axis_last(layout, axis)))
    return out


@register_kernel(CumSum, "webgpu")
def cumsum(x: GpuArray, axis: int) -> GpuArray:
    return scan(Add, x, axis)


@register_kernel(CumProd, "webgpu")
def cumprod(x: GpuArray, axis: int) -> GpuArray:
    return scan(Multiply, x, axis)
