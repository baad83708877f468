import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import Arange, Fill
from tensorweft.kernels.cpu._shared import Array


@register_kernel(Fill, "cpu")
def fill(x: Array, shape: Shape) -> Array:
    return np.full(shape, x)


@register_kernel(Arange, "cpu")
def arange(start: float, step: float, size: int, dtype: DType) -> Array:
    if dtype.kind in "iu":
        values: Array = np.arange(size, dtype=np.uint64) * np.uint64(step % 2**64) + np.uint64(start % 2**64)
    else:
        values = np.arange(size, dtype=np.float64) * float(step) + float(start)
    return values.astype(dtype._stored, copy=False)
