from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Conv
from tensorweft.ops.convolution.conv import convolved, convolved_transpose, swap_within_groups
from tensorweft.ops.manipulation.reshaping import swapaxes


@register_gradient(Conv)
def conv(
    dy: Tensor,
    y: Tensor,
    /,
    x: Tensor,
    weight: Tensor,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    spread: Shape,
    groups: int,
) -> Thunks:
    """For the weight, the cotangent is the window, and the batch and the channels change places."""
    lengths = x.shape[2:]
    axes = zip(
        padding,
        dilated(lengths, spread),
        dilated(y.shape[2:], stride),
        dilated(weight.shape[2:], dilation),
        strict=True,
    )
    sides = tuple((before, reach + span - 1 - length - before) for (before, _), length, reach, span in axes)

    def of_weight() -> Tensor:
        by_channel = swapaxes(swap_within_groups(swapaxes(x, 0, 1), groups), 0, 1)
        return swapaxes(convolved(by_channel, swapaxes(dy, 0, 1), dilation, sides, stride, spread, groups), 0, 1)

    return {
        "x": lambda: convolved_transpose(dy, weight, lengths, stride, padding, dilation, spread, groups),
        "weight": of_weight,
    }
