from tensorweft import kernel_names as names
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import matmul_shape

register_shape(names.MatMul)(lambda a, b, dtype: (matmul_shape(a.shape, b.shape), dtype))
