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
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last, is_aligned
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_KEPT_VEC4S = 4  # for each invocation, in workgroup memory, so that the row is read only once


def launch_on_rows(
    template: Template,
    x: GpuArray,
    vectors: Mapping[str, GpuArray],
    dtype: DType,
    eps: float = 0.0,
    *,
    axis: int = -1,
    **parameters: Hashable,
) -> GpuArray:
    """Run a template that includes rows.wgsl along an axis of `x`, and return its result in `dtype`.

    `vectors` are further operands, each as long as a row. `eps` is a uniform, and `parameters` are the template's own.
    """
    out = allocate(x.context, x.shape, dtype)
    rows = (each.view(axis_last(each.layout, axis % x.ndim)) for each in (out, x))
    launch(_RowProgram(template, tuple(parameters.items()), tuple(vectors), eps), *rows, *vectors.values())
    return out


class _RowProgram(NamedTuple):
    template: Template
    parameters: tuple[tuple[str, Hashable], ...]
    vectors: tuple[str, ...]
    eps: float

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "x", *self.vectors), layouts, strict=True))
        out, vectorized = layouts[0], all(map(_lies_in_vec4s, layouts))
        *outer, length = out.shape
        per_task = _invocations_per_row(tuning, out)
        kept = _KEPT_VEC4S * per_task
        is_kept = per_task > 1 and length <= 4 * kept and 16 * kept + 8 * per_task <= tuning.workgroup_bytes
        space = IndexSpace([1, *outer], {name: [0, *x.strides_in(out.shape)[:-1]] for name, x in named.items()})
        uniforms = {f"{name}_stride": x.strides[-1] for name, x in named.items()}
        uniforms |= {"length": length, "eps": float_bits(self.eps)}
        code = self.template.fill(
            invocations_per_task=per_task,
            is_cooperative=per_task > 1,
            inputs=("x", *self.vectors),
            vectorized=vectorized,
            kept_vec4s=kept * is_kept,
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


def _invocations_per_row(tuning: Tuning, out: Layout) -> int:
    """One takes a short row, or a strided one, whose neighbours in memory are the next rows."""
    length, usual = out.shape[-1], tuning.reduction_invocations
    if usual == 1 or length < 32 or out.strides[-1] != 1:
        return 1
    return usual if length <= 4 * _KEPT_VEC4S * usual else 256


def _lies_in_vec4s(x: Layout) -> bool:
    return is_aligned(x, 4) and x.shape[-1] % 4 == 0
