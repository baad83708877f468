import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import BroadcastTo, Concatenate, Reshape, Transpose

register_kernel(BroadcastTo, "cpu")(lambda x, shape: np.broadcast_to(x, shape))
register_kernel(Concatenate, "cpu")(lambda xs, axis: np.concatenate(xs, axis))
register_kernel(Reshape, "cpu")(lambda x, shape: x.reshape(shape))
register_kernel(Transpose, "cpu")(lambda x, axes: x.transpose(axes))
