from tensorweft.engine.backends.protocol import Spec
from tensorweft.engine.dtypes import int32
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import Pairs, Shape, pool_shape
from tensorweft.kernel_names import AvgPool, MaxPool


@register_shape(AvgPool)
def avg_pool(x: Spec, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, counted: Pairs) -> Spec:
    return Spec(pool_shape(x.shape, window, stride, padding, dilation), x.dtype)


@register_shape(MaxPool)
def max_pool(x: Spec, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, positions: bool) -> Spec:
    return Spec(pool_shape(x.shape, window, stride, padding, dilation), int32 if positions else x.dtype)
