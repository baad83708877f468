"""Layer norm and RMS norm along the last axis, in one dispatch."""

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import LayerNorm
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.rows import launch_on_rows
from tensorweft.kernels.webgpu.runtime.array import GpuArray

_TEMPLATE = Template("families/normalization/layer_norm.wgsl")


@register_kernel(LayerNorm, "webgpu")
def layer_norm(
    x: GpuArray, weight: GpuArray | None, bias: GpuArray | None, eps: float, centered: bool, dtype: DType | None = None
) -> GpuArray:
    vectors = {name: each for name, each in {"weight": weight, "bias": bias}.items() if each}
    return launch_on_rows(
        _TEMPLATE, x, vectors, dtype or x.dtype, eps, centered=centered, has_weight=bool(weight), has_bias=bool(bias)
    )
