from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import LayerNorm

register_shape(LayerNorm)(lambda x, weight, bias, eps, centered: x)
