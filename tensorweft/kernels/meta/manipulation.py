"""The rules of the kernels that make, move and pick elements."""

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.registry import Kernel, register_shape
from tensorweft.engine.shapes import bitcast_shape, indexed_shape, with_length

RULES: dict[str, Kernel] = {
    # creation
    names.Arange: lambda start, step, size, dtype: ((size,), dtype),
    names.Fill: lambda x, shape: (shape, x.dtype),
    names.NormalFromBits: lambda bits: (bits.shape, dtypes.float32),
    names.RandomBits: lambda key, shape: (shape, dtypes.uint32),
    # manipulation
    **dict.fromkeys((names.BroadcastTo, names.Reshape), lambda x, shape: (shape, x.dtype)),
    names.Bitcast: lambda x, dtype: (bitcast_shape(x.shape, x.dtype.itemsize, dtype.itemsize), dtype),
    names.Concatenate: lambda xs, axis: (with_length(xs[0].shape, axis, sum(x.shape[axis] for x in xs)), xs[0].dtype),
    names.Transpose: lambda x, axes: ([x.shape[axis] for axis in axes], x.dtype),
    # indexing
    names.Assign: lambda x, update, index: x,
    names.Scatter: lambda x, updates, indices, shape, axis: x,
    names.ScatterAdd: lambda updates, indices, axis, size: (with_length(updates.shape, axis, size), updates.dtype),
    names.Slice: lambda x, index: (indexed_shape(index), x.dtype),
    names.Take: lambda x, indices, axis: (with_length(x.shape, axis, indices.shape[0]), x.dtype),
}

for name, rule in RULES.items():
    register_shape(name)(rule)
