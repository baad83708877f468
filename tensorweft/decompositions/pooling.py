from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Pairs, Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import AvgPool, MaxPool
from tensorweft.ops._shared.window_gather import greatest, sliding_taps, window_means

register_decomposition(AvgPool)(window_means)


@register_decomposition(MaxPool)
def max_pool(x: Tensor, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, positions: bool) -> Tensor:
    return greatest(x, sliding_taps(x, window, stride, padding, dilation))[positions]
