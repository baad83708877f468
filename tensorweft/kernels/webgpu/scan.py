"""Running sums, by reduce-then-scan: total each chunk, scan the totals, then scan each chunk from its carry."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, CumSum
from tensorweft.kernels.webgpu.array import GpuArray, allocate, constant
from tensorweft.kernels.webgpu.codec import TYPES, Operand, wgsl_type
from tensorweft.kernels.webgpu.expressions import EXPRESSIONS
from tensorweft.kernels.webgpu.launcher import launch
from tensorweft.kernels.webgpu.layout import Layout, axis_last, broadcast
from tensorweft.kernels.webgpu.program import Axis, Shader, ceil_divide
from tensorweft.kernels.webgpu.reduction import Reduce, chunk_axes, walk_chunks
from tensorweft.kernels.webgpu.tuning import Tuning

_CHUNK = 64


def _zero(value_type: str) -> str:
    return f"{value_type}(negative_zero())" if value_type in ("f32", "complex64") else f"{value_type}()"


@dataclass(frozen=True)
class Scan:
    """Launch it with the output, x, and the sum of all that comes before each chunk."""

    exclusive: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, carries = layouts
        value_type = wgsl_type(x.dtype)
        addition = EXPRESSIONS[Add][value_type]
        return Shader(
            "scan",
            {"type": value_type, "addition": addition, "zero": _zero(value_type), "exclusive": self.exclusive},
            [Operand("out", out.dtype, "write"), Operand("x", x.dtype), Operand("carries", carries.dtype)],
            walk_chunks(x, _CHUNK, {"out": out}, {"carries": carries}),
            {"length": x.shape[-1], "chunk": _CHUNK, "x_step": x.strides[-1], "out_step": out.strides[-1]},
            carries.size,
            work=64 * _CHUNK,
        )

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [chunk_axes(layout, unit) for layout, unit in zip(layouts, (_CHUNK, _CHUNK, 1), strict=True)]


def _scan_last_axis(out: GpuArray, x: GpuArray, exclusive: bool) -> None:
    shape, wide = (*x.shape[:-1], ceil_divide(x.shape[-1], _CHUNK)), TYPES[x.dtype].computed_as
    if shape[-1] > 1:
        totals, carries = allocate(x.device, shape, wide), allocate(x.device, shape, wide)
        launch(Reduce(Add, _CHUNK, identity=_zero(wgsl_type(wide))), totals, x)
        _scan_last_axis(carries, totals, exclusive=True)
    else:
        zero = constant(x.device, -0j if wide.kind == "c" else -0.0, wide)
        carries = zero.view(broadcast(zero.layout, shape))
    launch(Scan(exclusive), out, x, carries)


@register_kernel(CumSum, "webgpu")
def cumsum(x: GpuArray, axis: int) -> GpuArray:
    out = allocate(x.device, x.shape, x.dtype)
    _scan_last_axis(out.view(axis_last(out.layout, axis)), x.view(axis_last(x.layout, axis)), exclusive=False)
    return out
