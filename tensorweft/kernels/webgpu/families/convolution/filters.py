"""Copying the filters to the matrices that a convolution's matmul multiplies by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.shapes import Shape
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/convolution/filters.wgsl")


@dataclass(frozen=True)
class _ByPhase:
    periods: Shape

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, weight = layouts
        strides = {"out": (*out.strides[:3], 4), "weight": (weight.strides[0], 0, weight.strides[1], 0)}
        strides |= {"first_taps": (0, 1, 0, 0), "k": (0, 0, 0, 4)}
        bits, k_axes = as_bits(out.dtype), tuple(enumerate(self.periods, 2))[::-1]
        uniforms: dict[str, int] = {}
        for axis, _ in k_axes:
            uniforms |= {f"size_{axis}": weight.shape[axis], f"step_{axis}": weight.strides[axis]}
        in_runs = self.periods[-1] == 1 and weight.shape[-1] % 4 == 0
        code = _TEMPLATE.fill(type=wgsl_type(bits), k_axes=k_axes, last_axis=k_axes[0][0], in_runs=in_runs)
        operands = [Operand("out", bits, "write", vectorized=True), Operand("weight", bits)]
        space = IndexSpace.over((*out.shape[:3], out.shape[3] // 4), strides)
        return Shader(code, operands, space, uniforms, out.size // 4, work=1024, is_output_new=True)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        group, row = SplitAxis("group"), SplitAxis("row")
        return [[group, None, row, None], [group, row, *[None] * len(self.periods)]]


def by_phase(weight: GpuArray, periods: Shape) -> GpuArray:
    """The filters (groups, filters, *K) as matrices (groups, first taps, filters, K), padded with zeros to whole vec4s.

    Each has the taps that lie `periods` apart, from one first tap on.
    """
    groups, filters, *sizes = weight.shape
    size_k = math.prod(map(ceil_divide, sizes, periods))
    out = weight.new_empty(groups, math.prod(map(min, sizes, periods)), filters, ceil_divide(size_k, 4) * 4)
    launch(_ByPhase(periods), out, weight)
    return out
