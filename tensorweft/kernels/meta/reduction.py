from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import without_axes

for name in (names.ArgMax, names.ArgMin):
    register_shape(name)(lambda x, axis: (without_axes(x.shape, (axis,)), dtypes.int32))
for name in (names.Max, names.Min):
    register_shape(name)(lambda x, axes: (without_axes(x.shape, axes), x.dtype))
for name in (names.Prod, names.Sum):
    register_shape(name)(lambda x, axes, dtype: (without_axes(x.shape, axes), dtype))
