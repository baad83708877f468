from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import indexed_shape, with_length
from tensorweft.kernel_names import Assign, Scatter, ScatterAdd, Slice, Take

register_shape(Assign)(lambda x, update, index: x)
register_shape(Scatter)(lambda x, updates, indices, shape, axis: x)
register_shape(ScatterAdd)(lambda updates, indices, axis, size: (with_length(updates.shape, axis, size), updates.dtype))
register_shape(Slice)(lambda x, index: (indexed_shape(index), x.dtype))
register_shape(Take)(lambda x, indices, axis: (with_length(x.shape, axis, indices.shape[0]), x.dtype))
