import math

from tensorweft.decompositions._shared.floats import rounded_once
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Pairs, Shape, conv_shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Conv
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import reshaped, transpose


@register_decomposition(Conv)
@rounded_once
def conv(
    x: Tensor, weight: Tensor, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> Tensor:
    """Gather every window into a matrix (im2col), and multiply.

    Padding reads a position past the end, which gives zero.
    """
    shape, rank = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread), len(stride)
    for i in reversed(range(rank)):
        taps, starts = (arange(each[2 + i], device=x.device) for each in (weight.shape, shape))
        at = taps[:, None] * dilation[i] + (starts * stride[i] - padding[i][0])
        x = unchecked_take(x, where((at > -1) & (at % spread[i] == 0), at // spread[i], x.shape[2 + i]), 2 + i)
    windows = transpose(x, (0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)))
    depth = math.prod(weight.shape[1:])
    filters = reshaped(weight, (groups, len(weight) // groups, depth))
    return reshaped(filters @ reshaped(windows, (len(x), groups, depth, math.prod(shape[2:]))), shape)
