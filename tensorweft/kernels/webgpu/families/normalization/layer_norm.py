from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import LayerNorm
from tensorweft.kernels.webgpu.launch.rows import Rows
from tensorweft.kernels.webgpu.runtime.array import GpuArray


@register_kernel(LayerNorm, "webgpu")
def layer_norm(
    x: GpuArray, weight: GpuArray | None, bias: GpuArray | None, eps: float, centered: bool, dtype: DType | None = None
) -> GpuArray:
    vectors = {name: each for name, each in {"weight": weight, "bias": bias}.items() if each}
    holes = ("centered", centered), ("has_weight", bool(weight)), ("has_bias", bool(bias))
    return Rows("layer_norm", holes, tuple(vectors), eps)(x, *vectors.values(), dtype=dtype)
