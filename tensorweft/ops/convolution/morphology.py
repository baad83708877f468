"""Greyscale morphology."""

import itertools
import math

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.shapes import dilated, pool_shape
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import common_operands
from tensorweft.ops._shared.window_geometry import Padding, PerAxis, check_room, paddings, per_axis
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.manipulation.padding import pad


@op
def dilation2d(
    x: TensorLike, weight: TensorLike, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Tensor:
    """The largest of ``x + weight`` in each window, for `x` (..., channels, height, width) and a filter per channel.

    `weight` is (channels, height, width), and is not flipped. Padding never wins. The first of equal sums gets the
    gradient. An erosion is ``-dilation2d(-x, weight[:, ::-1, ::-1])``.

    >>> tw.nn.dilation2d([[[1.0, 5.0, 2.0]]], [[[0.0, 1.0]]]).tolist()
    [[[6.0, 5.0]]]
    """
    x, weight = common_operands({"x": x, "weight": weight}, inexact).values()
    check.kind(x.dtype, "f", "real", "x and weight")
    if x.ndim < 3 or weight.ndim != 3 or len(weight) != x.shape[-3] or 0 in weight.shape[1:]:
        message = f"x (shape {x.shape}) and weight (shape {weight.shape}) must both end in (channels, height, width),"
        raise invalid(ValueError, f"{message} with a window that is not empty. Transpose them.")
    window, stride, dilation = weight.shape[1:], per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
    sides = paddings(padding, x.shape[-2:], spans := dilated(window, dilation), stride)
    check_room(x.shape[-2:], spans, sides)
    *_, rows, columns = pool_shape(x.shape, window, stride, sides, dilation)
    padded = pad(x, ((0, 0),) * (x.ndim - 2) + sides, constant_values=-math.inf)

    def sums(i: int, j: int) -> Tensor:
        moved = padded[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        return moved[..., :rows, :columns] + weight[:, i, j, None, None]

    taps = itertools.starmap(sums, itertools.product(*map(range, window)))
    best = next(taps)
    for tap in taps:
        best = where((tap > best) | isnan(tap), tap, best)
    return best
