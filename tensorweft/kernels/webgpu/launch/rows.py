"""The program for kernels that pass over each row several times in one dispatch, as softmax and layer norm do."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.steps import float_bits
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning


def launch_on_rows(
    template: Template,
    x: GpuArray,
    vectors: Mapping[str, GpuArray],
    dtype: DType,
    eps: float = 0.0,
    **parameters: Hashable,
) -> GpuArray:
    """Run a template that includes rows.wgsl along the last axis of `x`, and return its result in `dtype`.

    `vectors` are further operands, each as long as a row. `eps` is a uniform, and `parameters` are the template's own.
    """
    out = allocate(x.context, x.shape, dtype)
    launch(_RowProgram(template, tuple(parameters.items()), tuple(vectors), eps), out, x, *vectors.values())
    return out


class _RowProgram(NamedTuple):
    template: Template
    parameters: tuple[tuple[str, Hashable], ...]
    vectors: tuple[str, ...]
    eps: float

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "x", *self.vectors), layouts, strict=True))
        out, per_task, vectorized = layouts[0], tuning.reduction_invocations, all(map(_lies_in_vec4s, layouts))
        *outer, length = out.shape
        space = IndexSpace([1, *outer], {name: [0, *x.strides_in(out.shape)[:-1]] for name, x in named.items()})
        uniforms = {f"{name}_stride": x.strides[-1] for name, x in named.items()}
        uniforms |= {"length": length, "eps": float_bits(self.eps)}
        code = self.template.fill(
            invocations_per_task=per_task,
            is_cooperative=per_task > 1,
            inputs=("x", *self.vectors),
            vectorized=vectorized,
            **dict(self.parameters),
        )
        operands = [
            Operand(name, x.dtype, "write" if name == "out" else "read", vectorized) for name, x in named.items()
        ]
        shader = Shader(
            code, operands, space, uniforms, out.size // length * per_task, 64 * ceil_divide(length, per_task)
        )
        return shader.for_workgroup_reduce(per_task, tuning, "f32")

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[*aligned_axes(x.shape, 1), None] for x in layouts]


def _lies_in_vec4s(x: Layout) -> bool:
    others = x.offset, x.shape[-1], *x.strides[:-1]
    return x.source == "buffer" and x.strides[-1] == 1 and all(each % 4 == 0 for each in others)
