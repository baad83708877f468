import numpy as np

from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.kernel_names import CumProd, CumSum
from tensorweft.kernels.cpu._shared import Array, accumulator


def _running(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array, axis: int) -> Array:
        return ufunc.accumulate(x, axis, accumulator(x.dtype)).astype(x.dtype, copy=False)

    return kernel


register_kernel(CumSum, "cpu")(_running(np.add))
register_kernel(CumProd, "cpu")(_running(np.multiply))
