from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import conv_shape
from tensorweft.kernel_names import Conv

register_shape(Conv)(lambda x, weight, groups, **geometry: (conv_shape(x.shape, weight.shape, **geometry), x.dtype))
