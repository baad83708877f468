"""Softmax and layer norm in one dispatch, in which a team of invocations passes over a row several times."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.steps import float_bits
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning


@dataclass(frozen=True)
class Rows:
    """A template on top of `rows.wgsl`. Launch it with the output, x, and then what `vectors` names."""

    template: str
    holes: tuple[tuple[str, Hashable], ...]
    vectors: tuple[str, ...] = ()
    eps: float = 0.0

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "x", *self.vectors), layouts, strict=True))
        (*outer, length), team = layouts[0].shape, tuning.team
        quads = all(map(_is_in_quads, layouts))
        walk = Walk([1, *outer], {name: [0, *x.strides_in(layouts[0].shape)[:-1]] for name, x in named.items()})
        params = {f"{name}_step": x.strides[-1] for name, x in named.items()}
        params |= {"length": length, "eps": float_bits(self.eps)}
        holes = {**dict(self.holes), "quads": quads, "loaded": ("x", *self.vectors)}
        operands = [Operand(name, x.dtype, "write" if name == "out" else "read", quads) for name, x in named.items()]
        invocations, work = layouts[0].size // length * team, 64 * ceil_divide(length, team)
        shader = Shader(f"rows {self.template}", holes, operands, walk, params, invocations, work)
        return shader.in_teams(team, tuning, "f32")

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [[*aligned_axes(x.shape, 1), None] for x in layouts]

    def __call__(self, x: GpuArray, *vectors: GpuArray, dtype: DType | None = None) -> GpuArray:
        out = allocate(x.context, x.shape, dtype or x.dtype)
        launch(self, out, x, *vectors)
        return out


def _is_in_quads(x: Layout) -> bool:
    others = x.offset, x.shape[-1], *x.strides[:-1]
    return x.source == "buffer" and x.strides[-1] == 1 and all(each % 4 == 0 for each in others)
