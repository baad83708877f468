import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.kernel_names import ArgMax, ArgMin, Max, Min, Prod, Sum
from tensorweft.kernels.cpu._shared import Array, accumulator


def _accumulating(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        # NumPy averages integers in float64, and adds what it has to convert block by block, not pairwise.
        wide = np.float64 if x.dtype.kind in "biu" and dtype.kind == "f" else accumulator(dtype._stored)
        return np.asarray(ufunc.reduce(x, axes, wide), dtype._stored)

    return kernel


register_kernel(Sum, "cpu")(_accumulating(np.add))
register_kernel(Prod, "cpu")(_accumulating(np.multiply))
register_kernel(Max, "cpu")(lambda x, axes: np.maximum.reduce(x, axes))
register_kernel(Min, "cpu")(lambda x, axes: np.minimum.reduce(x, axes))
register_kernel(ArgMax, "cpu")(lambda x, axis: x.argmax(axis).astype(np.int32))
register_kernel(ArgMin, "cpu")(lambda x, axis: x.argmin(axis).astype(np.int32))
