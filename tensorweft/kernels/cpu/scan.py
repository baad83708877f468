import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import CumSum
from tensorweft.kernels.cpu.arrays import Array, accumulator


@register_kernel(CumSum, "cpu")
def cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis, accumulator(x.dtype)).astype(x.dtype, copy=False)
