"""The shape and dtype of each kernel's result. Kernels with a decomposition need no rule."""

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.registry import Kernel, register_shape
from tensorweft.engine.shapes import broadcast_shapes, indexed_shape, matmul_shape, with_length, without_axes

_UNARY = (names.BitwiseInvert, names.Exp, names.Log, names.Negative, names.Sigmoid, names.Sqrt, names.Tanh)
_BINARY = (
    *(names.Add, names.Subtract, names.Multiply, names.Divide, names.FloorDivide, names.Mod, names.Power),
    *(names.Maximum, names.Minimum),
    *(names.BitwiseAnd, names.BitwiseOr, names.BitwiseXor, names.LeftShift, names.RightShift),
)
_REAL_PART = {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}

RULES: dict[str, Kernel] = {
    # creation
    names.Arange: lambda start, step, size, dtype: ((size,), dtype),
    names.Fill: lambda x, shape: (shape, x.dtype),
    # elementwise
    **dict.fromkeys(_UNARY, lambda x: x),
    **dict.fromkeys(_BINARY, lambda a, b: (broadcast_shapes(a.shape, b.shape), a.dtype)),
    **dict.fromkeys(names.PREDICATES, lambda a, b: (broadcast_shapes(a.shape, b.shape), dtypes.bool_)),
    names.Abs: lambda x: (x.shape, _REAL_PART.get(x.dtype, x.dtype)),
    names.Cast: lambda x, dtype: (x.shape, dtype),
    names.Where: lambda condition, a, b: (broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype),
    # manipulation
    **dict.fromkeys((names.BroadcastTo, names.Reshape), lambda x, shape: (shape, x.dtype)),
    names.Concatenate: lambda xs, axis: (with_length(xs[0].shape, axis, sum(x.shape[axis] for x in xs)), xs[0].dtype),
    names.Transpose: lambda x, axes: ([x.shape[axis] for axis in axes], x.dtype),
    # indexing
    names.Assign: lambda x, update, index: x,
    names.ScatterAdd: lambda updates, indices, axis, size: (with_length(updates.shape, axis, size), updates.dtype),
    names.Slice: lambda x, index: (indexed_shape(index), x.dtype),
    names.Take: lambda x, indices, axis: (with_length(x.shape, axis, indices.shape[0]), x.dtype),
    # reduction
    **dict.fromkeys((names.ArgMax, names.ArgMin), lambda x, axis: (without_axes(x.shape, (axis,)), dtypes.int32)),
    **dict.fromkeys((names.Max, names.Min), lambda x, axes: (without_axes(x.shape, axes), x.dtype)),
    **dict.fromkeys((names.Prod, names.Sum), lambda x, axes, dtype: (without_axes(x.shape, axes), dtype)),
    # scan
    names.CumSum: lambda x, axis: x,
    # linalg
    names.MatMul: lambda a, b, dtype: (matmul_shape(a.shape, b.shape), dtype),
    # random
    names.NormalFromBits: lambda bits: (bits.shape, dtypes.float32),
    names.RandomBits: lambda key, shape: (shape, dtypes.uint32),
}

for name, rule in RULES.items():
    register_shape(name)(rule)
