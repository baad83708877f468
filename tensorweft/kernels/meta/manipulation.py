from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import bitcast_shape, with_length
from tensorweft.kernel_names import Bitcast, BroadcastTo, Concatenate, Reshape, Transpose

register_shape(Bitcast)(lambda x, dtype: (bitcast_shape(x.shape, x.dtype.itemsize, dtype.itemsize), dtype))
register_shape(BroadcastTo)(lambda x, shape: (shape, x.dtype))
register_shape(Concatenate)(
    lambda xs, axis: (with_length(xs[0].shape, axis, sum(x.shape[axis] for x in xs)), xs[0].dtype)
)
register_shape(Reshape)(lambda x, shape: (shape, x.dtype))
register_shape(Transpose)(lambda x, axes: ([x.shape[axis] for axis in axes], x.dtype))
