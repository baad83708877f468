"""Gradients of convolution."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import Conv
from tensorweft.ops.convolution.conv import convolved, convolved_transpose, swap_within_groups
from tensorweft.ops.manipulation.reshaping import swapaxes


@register_vjp(Conv)
def conv(
    y: Tensor,
    needed: Needed,
    /,
    x: Tensor,
    weight: Tensor,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    spread: Shape,
    groups: int,
) -> Pullbacks:
    """The weight's cotangent is `x` convolved with `dy` as the filter, with the batch and channel axes swapped."""
    lengths = x.shape[2:]
    axes = zip(
        padding,
        dilated(lengths, spread),
        dilated(y.shape[2:], stride),
        dilated(weight.shape[2:], dilation),
        strict=True,
    )
    sides = tuple((before, extent + span - 1 - length - before) for (before, _), length, extent, span in axes)

    def of_weight(dy: Tensor) -> Tensor:
        by_channel = swapaxes(swap_within_groups(swapaxes(x, 0, 1), groups), 0, 1)
        return swapaxes(convolved(by_channel, swapaxes(dy, 0, 1), dilation, sides, stride, spread, groups), 0, 1)

    return {
        "x": lambda dy: convolved_transpose(dy, weight, lengths, stride, padding, dilation, spread, groups),
        "weight": of_weight,
    }
