import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import MatMul
from tensorweft.kernels.cpu._shared import Array, accumulator


@register_kernel(MatMul, "cpu")
def matmul(a: Array, b: Array, dtype: DType) -> Array:
    if a.dtype is b.dtype is dtype._stored and dtype.kind == "f" and dtype.itemsize >= 4:
        return a @ b
    wide = accumulator(dtype._stored)
    product: Array = np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
    return product.astype(dtype._stored, copy=False)
