import math

import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, bitcast_shape
from tensorweft.kernel_names import Bitcast, BroadcastTo, Concatenate, Reshape, Transpose
from tensorweft.kernels.cpu._shared import Array

register_kernel(Concatenate, "cpu")(lambda xs, axis: np.concatenate(xs, axis))
register_kernel(Reshape, "cpu")(lambda x, shape: x.reshape(shape))
register_kernel(Transpose, "cpu")(lambda x, axes: x.transpose(axes))


@register_kernel(BroadcastTo, "cpu")
def broadcast_to(x: Array, shape: Shape) -> Array:
    """With a fast path for one element, which the gradient of every sum needs.

    NumPy's function is five times slower.
    """
    if x.size != 1 or not 0 < math.prod(shape) < 2**24:
        return np.broadcast_to(x, shape)
    spread = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    spread.setflags(write=False)
    return spread


@register_kernel(Bitcast, "cpu")
def bitcast(x: Array, dtype: DType) -> Array:
    shape = bitcast_shape(x.shape, x.itemsize, dtype.itemsize)
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8).view(dtype._stored).reshape(shape)
