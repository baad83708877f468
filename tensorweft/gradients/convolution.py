"""Gradients of convolution."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import Conv
from tensorweft.ops.convolution.conv import convolved, convolved_transpose, swap_within_groups
from tensorweft.ops.manipulation.reshaping import flip, reshaped, swapaxes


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
    lengths, ones = x.shape[2:], (1,) * len(stride)

    def of_weight(dy: Tensor) -> Tensor:
        """`x` convolved with `dy` as the filter. In a transposed convolution they trade places, so none is spread."""
        window, before = weight.shape[2:], [before for before, _ in padding]
        if spread == ones or stride != ones:
            return _correlated(x, dy, window, dilation, before, stride, spread, groups)
        before = [span - 1 - each for span, each in zip(dilated(window, dilation), before, strict=True)]
        flipped = _correlated(dy, x, window, dilation, before, spread, stride, groups)
        return flip(swap_within_groups(flipped, groups), tuple(range(2, weight.ndim)))

    return {
        "x": lambda dy: convolved_transpose(dy, weight, lengths, stride, padding, dilation, spread, groups),
        "weight": of_weight,
    }


def _correlated(
    x: Tensor, y: Tensor, results: Shape, stride: Shape, before: list[int], dilation: Shape, spread: Shape, groups: int
) -> Tensor:
    """Each channel of `x` convolved with each of `y` in its group, and summed over the images."""
    axes = zip(
        before, dilated(x.shape[2:], spread), dilated(y.shape[2:], dilation), dilated(results, stride), strict=True
    )
    sides = tuple((first, extent + span - 1 - length - first) for first, length, extent, span in axes)
    by_channel = swapaxes(reshaped(x, (len(x), groups, x.shape[1] // groups, *x.shape[2:])), 0, 2)
    if groups == 1 or not len(x) or len(stride) >= 3:  # a plugin's kernel may have no fourth spatial axis
        by_channel = reshaped(by_channel, (len(by_channel), groups * len(x), *x.shape[2:]))
        return swapaxes(convolved(by_channel, swapaxes(y, 0, 1), stride, sides, dilation, spread, groups), 0, 1)
    # The images become a spatial axis, since merging them with the groups would copy x.
    geometry = (1, *stride), ((0, 0), *sides), (1, *dilation), (1, *spread)
    return swapaxes(convolved(by_channel, swapaxes(y, 0, 1)[:, None], *geometry, groups)[:, :, 0], 0, 1)
