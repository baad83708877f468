from typing import Any

from tensorweft.batching._shared import Names, all_batched
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Conv
from tensorweft.ops.convolution.conv import convolved
from tensorweft.ops.manipulation.reshaping import reshaped, swapaxes


@register_batching(Conv)
def conv(batched: Names, /, x: Tensor, weight: Tensor, groups: int, **geometry: Any) -> Tensor:
    """With shared filters the batch becomes more images. With batched filters it becomes more groups."""
    if "weight" not in batched:
        y = convolved(_merged(x, 0), weight, groups=groups, **geometry)
        return reshaped(y, (*x.shape[:2], *y.shape[1:]))
    x, weight = all_batched(batched, x=x, weight=weight)
    y = convolved(_merged(swapaxes(x, 0, 1), 1), _merged(weight, 0), groups=max(groups * len(x), 1), **geometry)
    return swapaxes(reshaped(y, (len(y), *weight.shape[:2], *y.shape[2:])), 0, 1)


def _merged(x: Tensor, axis: int) -> Tensor:
    return reshaped(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
