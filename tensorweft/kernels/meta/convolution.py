from tensorweft.engine.backends.protocol import Spec
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import Pairs, Shape, conv_shape
from tensorweft.kernel_names import Conv


@register_shape(Conv)
def conv(x: Spec, weight: Spec, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int) -> Spec:
    return Spec(conv_shape(x.shape, weight.shape, stride, padding, dilation, spread), x.dtype)
