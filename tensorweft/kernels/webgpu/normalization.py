"""Layer norm in one dispatch: a team of invocations passes over a row for its mean, its variance and the result."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import LayerNorm
from tensorweft.kernels.webgpu.array import GpuArray, allocate
from tensorweft.kernels.webgpu.codec import Operand
from tensorweft.kernels.webgpu.launcher import launch
from tensorweft.kernels.webgpu.layout import Layout
from tensorweft.kernels.webgpu.program import Axis, Shader, Walk, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.steps import float_bits
from tensorweft.kernels.webgpu.tuning import Tuning


@dataclass(frozen=True)
class Normalizing:
    """Launch it with the output, x, and then what `vectors` names."""

    vectors: tuple[str, ...]
    eps: float
    centered: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "x", *self.vectors), layouts, strict=True))
        (*outer, length), team = layouts[0].shape, tuning.team
        # No axes are merged, so that a length of 1 compiles nothing new.
        walk = Walk([1, *outer], {name: [0, *named[name].strides[:-1]] for name in ("out", "x")})
        params = {f"{name}_step": x.strides[-1] for name, x in named.items()}
        params |= {"length": length, "eps": float_bits(self.eps)}
        holes = {"centered": self.centered}
        holes |= {f"has_{name}": name in named for name in ("weight", "bias")}
        operands = [Operand(name, x.dtype, "write" if name == "out" else "read") for name, x in named.items()]
        invocations, work = layouts[0].size // length * team, 64 * ceil_divide(length, team)
        return Shader("layer_norm", holes, operands, walk, params, invocations, work).in_teams(team, tuning, "f32")

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [[*aligned_axes(x.shape, 1), None] for x in layouts]


@register_kernel(LayerNorm, "webgpu")
def layer_norm(x: GpuArray, weight: GpuArray | None, bias: GpuArray | None, eps: float, centered: bool) -> GpuArray:
    out = allocate(x.device, x.shape, x.dtype)
    vectors = {name: each for name, each in {"weight": weight, "bias": bias}.items() if each}
    launch(Normalizing(tuple(vectors), eps, centered), out, x, *vectors.values())
    return out
