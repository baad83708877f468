"""Convolution, with PyTorch's layouts. For channels-last data, transpose the input and the result at no cost."""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import promote
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Conv
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import common_operands
from tensorweft.ops._shared.window_geometry import Padding, PerAxis, check_room, paddings, per_axis
from tensorweft.ops.manipulation.reshaping import flip, reshaped, swapaxes

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


@op
def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.conv1d([[1.0, 2.0, 3.0, 4.0]], [[[1.0, -1.0]]]).tolist()
    [[-1.0, -1.0, -1.0]]
    """
    return convolution(1, x, weight, bias, stride, padding, dilation, groups)


@op
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters over `x` (batch, channels, height, width), whose batch axis may be absent. They are not flipped.

    `weight` is (filters, channels / groups, height, width), so ``groups=channels`` is a depthwise convolution.
    `padding` is zeros: a count, a count or a pair for each axis, "valid" for none, or "same" for
    ``ceil(length / stride)`` results. Integers are summed exactly, in 32 bits or more.

    >>> tw.nn.conv2d(tw.ones((8, 3, 32, 32)), tw.ones((16, 3, 5, 5)), stride=2, padding="same").shape
    (8, 16, 16, 16)
    """
    return convolution(2, x, weight, bias, stride, padding, dilation, groups)


@op
def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.conv3d(tw.ones((1, 2, 2, 2)), tw.ones((1, 1, 2, 2, 2))).tolist()
    [[[[8.0]]]]
    """
    return convolution(3, x, weight, bias, stride, padding, dilation, groups)


@op
def conv_transpose1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.conv_transpose1d([[1.0, 2.0]], [[[1.0, 10.0]]], stride=2).tolist()
    [[1.0, 10.0, 2.0, 20.0]]
    """
    return transposed_convolution(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op
def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The gradient of `conv2d` with respect to its input: each element of `x` stamps the filters onto the result.

    `weight` is (channels, filters / groups, height, width). `padding` is cut off the result, and `output_padding`
    added at its end. With "same" the result is `stride` times as long as `x`.

    >>> tw.nn.conv_transpose2d(tw.ones((8, 16, 4, 4)), tw.ones((16, 3, 4, 4)), stride=2, padding=1).shape
    (8, 3, 8, 8)
    """
    return transposed_convolution(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


@op
def conv_transpose3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """`conv_transpose2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.conv_transpose3d(tw.ones((1, 2, 2, 2)), tw.ones((1, 4, 2, 2, 2))).shape
    (4, 3, 3, 3)
    """
    return transposed_convolution(3, x, weight, bias, stride, padding, output_padding, groups, dilation)


def convolution(
    rank: int, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Tensor:
    x, weight, bias, groups = _operands(rank, x, weight, bias, groups)
    if x.shape[-rank - 1] != weight.shape[1] * groups:
        message = f"x (shape {x.shape}) must have {weight.shape[1] * groups} channels, for weight of shape"
        remedy = f"Put the channels before the {rank} spatial axes, in both."
        raise invalid(ValueError, f"{message} {weight.shape} and groups={groups}. {remedy}")
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    lengths, spans = x.shape[-rank:], dilated(weight.shape[2:], dilation)
    sides = paddings(padding, lengths, spans, stride)
    check_room(lengths, spans, sides)
    return _with_bias(convolved(x, weight, stride, sides, dilation, (1,) * rank, groups), bias, rank)


def transposed_convolution(
    rank: int, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, extra: Any, groups: Any, dilation: Any
) -> Tensor:
    x, weight, bias, groups = _operands(rank, x, weight, bias, groups)
    if x.shape[-rank - 1] != len(weight) or 0 in x.shape[-rank:]:
        message = f"x (shape {x.shape}) must have {len(weight)} channels, for weight of shape {weight.shape},"
        raise invalid(ValueError, f"{message} and no empty spatial axis. Put the channels before those axes.")
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    lengths, spans = x.shape[-rank:], dilated(weight.shape[2:], dilation)
    wanted = tuple(length * step for length, step in zip(lengths, stride, strict=True))
    sides = paddings(padding, wanted, spans, stride)
    if not (isinstance(padding, str) and padding == "same"):
        wanted = tuple(
            n + span - 1 - sum(pair) for n, span, pair in zip(dilated(lengths, stride), spans, sides, strict=True)
        )
    wanted = tuple(map(sum, zip(wanted, per_axis(extra, rank, "output_padding", 0), strict=True)))
    if min(wanted) < 1:
        raise invalid(ValueError, f"padding {sides} leaves spatial axes of lengths {wanted}. Use less padding.")
    return _with_bias(convolved_transpose(x, weight, wanted, stride, sides, dilation, (1,) * rank, groups), bias, rank)


def _operands(rank: int, x: Any, weight: Any, bias: Any, groups: Any) -> tuple[Tensor, Tensor, Tensor | None, int]:
    given = {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    operands = common_operands(
        given, lambda dtype: promote([dtype, dtypes.int32]) if dtype.itemsize < 4 and dtype.kind != "f" else dtype
    )
    x, weight, groups = operands["x"], operands["weight"], check.whole_number(groups, "groups")
    check.kind(x.dtype, "iuf", "real", "x and weight")
    check.rank(x=x, at_least=rank + 1, at_most=rank + 2)
    check.rank(weight=weight, at_least=rank + 2, at_most=rank + 2)
    if groups < 1 or len(weight) % groups or 0 in weight.shape[2:]:
        message = f"groups ({groups}) must divide the first axis of weight (shape {weight.shape}), whose window"
        raise invalid(ValueError, f"{message} must not be empty. Correct one of them.")
    return x, weight, operands.get("bias"), groups


def _with_bias(y: Tensor, bias: Tensor | None, rank: int) -> Tensor:
    if bias is not None and bias.shape != (filters := y.shape[-rank - 1],):
        raise invalid(ValueError, f"bias must have shape ({filters},), but has {bias.shape}. Give one for each filter.")
    return y if bias is None else y + reshaped(bias, (len(bias), *[1] * rank))


def convolved(
    x: Tensor, weight: Tensor, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> Tensor:
    """Run the Conv kernel on `x`, which may lack the batch axis."""
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "spread": spread, "groups": groups}
    missing = weight.ndim - x.ndim
    y: Tensor = ENGINE.run_kernel(Conv, {"x": reshaped(x, (1,) * missing + x.shape), "weight": weight}, attrs)
    return reshaped(y, y.shape[missing:])


def convolved_transpose(
    y: Tensor,
    weight: Tensor,
    lengths: Shape,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    spread: Shape,
    groups: int,
) -> Tensor:
    """The transpose of `convolved`: it maps a result `y` back to an input with these spatial `lengths`."""
    spans, given = dilated(weight.shape[2:], dilation), dilated(y.shape[-len(lengths) :], stride)
    axes = zip(padding, spans, dilated(lengths, spread), given, strict=True)
    sides = tuple((span - 1 - before, length - has + before) for (before, _), span, length, has in axes)
    flipped = flip(swap_within_groups(weight, groups), tuple(range(2, weight.ndim)))
    return convolved(y, flipped, spread, sides, dilation, stride, groups)


def swap_within_groups(x: Tensor, groups: int) -> Tensor:
    """Rearrange a weight of shape (groups * a, b, ...) to (groups * b, a, ...)."""
    a, b, rest = len(x) // groups, x.shape[1], x.shape[2:]
    return reshaped(swapaxes(reshaped(x, (groups, a, b, *rest)), 1, 2), (groups * b, a, *rest))
