"""Pooling, with PyTorch's layouts."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import LARGEST_WINDOW, AvgPool, MaxPool
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops._shared.window_gather import greatest, sliding_taps, summed, window_means, window_sizes
from tensorweft.ops._shared.window_geometry import Padding, PerAxis, check_room, paddings, per_axis

Lengths: TypeAlias = int | Sequence[int | None]


@op
def max_pool1d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.max_pool1d([[1, 3, 2, 0]], 2).tolist()
    [[3, 2]]
    """
    return max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@op
def max_pool2d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window over `x` (batch, channels, height, width), whose batch axis may be absent.

    `stride` defaults to `kernel_size`. `padding` is given as for `conv2d`, and never wins. With `ceil_mode` a last
    window may hang over the end. `return_indices` also gives where each maximum is in its flattened channel. Of equal
    elements that is the first, which alone gets the gradient.

    >>> y, at = tw.nn.max_pool2d([[[1, 5, 2], [4, 3, 9]]], 2, 1, return_indices=True)
    >>> y.tolist(), at.tolist()
    ([[[5, 9]]], [[[1, 5]]])
    """
    return max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@op
def max_pool3d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.max_pool3d(tw.arange(8).reshape(1, 2, 2, 2), 2).tolist()
    [[[[7]]]]
    """
    return max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@op
def avg_pool1d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
) -> Tensor:
    """`avg_pool2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.avg_pool1d([[1, 3, 2, 0]], 2).tolist()
    [[2.0, 1.0]]
    """
    return avg_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)


@op
def avg_pool2d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
) -> Tensor:
    """The mean of each window, which is placed as in `max_pool2d`.

    Padding counts as zeros, or without `count_include_pad` not at all. What `ceil_mode` adds never counts.
    `divisor_override` divides each sum in place of the count.

    >>> tw.nn.avg_pool2d([[[2.0, 4.0]]], (1, 2), 1, (0, 1), count_include_pad=False).tolist()
    [[[2.0, 3.0, 4.0]]]
    """
    return avg_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)


@op
def avg_pool3d(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
) -> Tensor:
    """`avg_pool2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.avg_pool3d(tw.arange(8).reshape(1, 2, 2, 2), 2).tolist()
    [[[[3.5]]]]
    """
    return avg_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)


@op
def adaptive_avg_pool1d(x: TensorLike, output_size: Lengths) -> Tensor:
    """`adaptive_avg_pool2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.adaptive_avg_pool1d([[0.0, 2.0, 4.0]], 2).tolist()
    [[1.0, 3.0]]
    """
    return adaptive_avg_pool(1, x, output_size)


@op
def adaptive_avg_pool2d(x: TensorLike, output_size: Lengths) -> Tensor:
    """The means of windows that are spread evenly, to give a result of this height and width. None keeps a length.

    >>> tw.nn.adaptive_avg_pool2d(tw.ones((8, 512, 7, 7)), 1).shape
    (8, 512, 1, 1)
    """
    return adaptive_avg_pool(2, x, output_size)


@op
def adaptive_avg_pool3d(x: TensorLike, output_size: Lengths) -> Tensor:
    """`adaptive_avg_pool2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.adaptive_avg_pool3d(tw.ones((2, 5, 5, 5)), (2, None, 1)).shape
    (2, 2, 5, 1)
    """
    return adaptive_avg_pool(3, x, output_size)


@op
def adaptive_max_pool1d(x: TensorLike, output_size: Lengths, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for `x` of shape (batch, channels, length).

    >>> tw.nn.adaptive_max_pool1d([[0, 2, 1]], 2).tolist()
    [[2, 2]]
    """
    return _adaptive_max_pool(1, x, output_size, return_indices)


@op
def adaptive_max_pool2d(x: TensorLike, output_size: Lengths, return_indices: bool = False) -> Any:
    """The largest element of each of the windows of `adaptive_avg_pool2d`. Indices are as in `max_pool2d`.

    >>> tw.nn.adaptive_max_pool2d([[[1, 5], [4, 3]]], (2, 1)).tolist()
    [[[5], [4]]]
    """
    return _adaptive_max_pool(2, x, output_size, return_indices)


@op
def adaptive_max_pool3d(x: TensorLike, output_size: Lengths, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for `x` of shape (batch, channels, depth, height, width).

    >>> tw.nn.adaptive_max_pool3d(tw.arange(8).reshape(1, 2, 2, 2), 1).tolist()
    [[[[7]]]]
    """
    return _adaptive_max_pool(3, x, output_size, return_indices)


def max_pool(
    rank: int, x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, return_indices: bool
) -> Any:
    x = _images(rank, x)
    geometry, _ = _geometry(x.shape[-rank:], size, stride, padding, dilation, ceil_mode)
    if math.prod(geometry["window"]) > LARGEST_WINDOW:
        y, positions = greatest(x, sliding_taps(x, **geometry))
        return (y, positions) if return_indices else y
    y = ENGINE.run_kernel(MaxPool, {"x": x}, {**geometry, "positions": False})
    return (y, ENGINE.run_kernel(MaxPool, {"x": x}, {**geometry, "positions": True})) if return_indices else y


def avg_pool(
    rank: int,
    x: Any,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Any = None,
) -> Tensor:
    x = _images(rank, x)
    x = cast(x, inexact(x.dtype))
    geometry, sides = _geometry(x.shape[-rank:], size, stride, padding, dilation, ceil_mode)
    if divisor is None:
        return _averaged(x, geometry, sides if count_include_pad else ((0, 0),) * rank)
    if not check.whole_number(divisor, "divisor_override"):
        raise invalid(ValueError, "divisor_override must not be 0. Leave it out to divide by the count.")
    share = math.prod(geometry["window"]) / divisor
    return cast(_averaged(cast(x, working_dtype(x.dtype)), geometry, geometry["padding"]) * share, x.dtype)


def _averaged(x: Tensor, geometry: dict[str, Any], counted: Pairs) -> Tensor:
    if math.prod(geometry["window"]) > LARGEST_WINDOW:
        return window_means(x, counted=counted, **geometry)
    return ENGINE.run_kernel(AvgPool, {"x": x}, {**geometry, "counted": counted})


def adaptive_avg_pool(rank: int, data: Any, output_size: Any) -> Tensor:
    x = _images(rank, data)
    x, lengths = cast(x, inexact(x.dtype)), _adapted(x, rank, output_size)
    if set(lengths) == {1}:
        return x.mean(tuple(range(-rank, 0)), keepdims=True)
    if window := _even_window(x, lengths):
        return avg_pool(rank, x, window, None, 0, 1, False, False)
    taps = _adaptive_taps(x, lengths)
    return cast(summed(x, taps) / window_sizes(taps, [(0, length) for length in x.shape[-rank:]]), x.dtype)


def _adaptive_max_pool(rank: int, x: Any, output_size: Any, return_indices: bool) -> Any:
    x = _images(rank, x)
    if window := _even_window(x, lengths := _adapted(x, rank, output_size)):
        return max_pool(rank, x, window, None, 0, 1, False, return_indices)
    y, positions = greatest(x, _adaptive_taps(x, lengths))
    return (y, positions) if return_indices else y


def _images(rank: int, x: Any) -> Tensor:
    images = convert_to_tensor(x, "x")
    check.kind(images.dtype, "iuf", "of an integer or floating dtype", "x")
    check.rank(x=images, at_least=rank + 1, at_most=rank + 2)
    if 0 in images.shape[-rank:]:
        raise invalid(ValueError, f"the last {rank} axes of x (shape {images.shape}) must not be empty. Pad them.")
    return images


def _geometry(
    lengths: Shape, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[dict[str, Any], Pairs]:
    """The kernel's attrs, and the padding that the user asked for. With `ceil_mode` the attrs have extra padding."""
    window, dilation = per_axis(size, len(lengths), "kernel_size"), per_axis(dilation, len(lengths), "dilation")
    stride, spans = window if stride is None else per_axis(stride, len(lengths), "stride"), dilated(window, dilation)
    asked = paddings(padding, lengths, spans, stride)
    sides = []
    for length, span, step, (before, after) in zip(lengths, spans, stride, asked, strict=True):
        extra = (span - length - before - after) % step
        starts_inside = after + extra < span
        sides.append((before, after + extra * bool(ceil_mode and starts_inside)))
    check_room(lengths, spans, tuple(sides))
    return {"window": window, "stride": stride, "padding": tuple(sides), "dilation": dilation}, asked


def _adapted(x: Tensor, rank: int, size: Any) -> Shape:
    if check.holds_several(size) and len(size) == rank:
        size = [length if each is None else each for each, length in zip(size, x.shape[-rank:], strict=True)]
    return per_axis(size, rank, "output_size")


def _even_window(x: Tensor, lengths: Shape) -> Shape | None:
    window, rests = zip(*map(divmod, x.shape[-len(lengths) :], lengths), strict=True)
    return None if any(rests) else window


def _adaptive_taps(x: Tensor, lengths: Shape) -> list[Tensor]:
    taps = []
    for length, count in zip(x.shape[-len(lengths) :], lengths, strict=True):
        i = np.arange(count, dtype=np.int64)[:, None]
        first, stop = i * length // count, -(-(i + 1) * length // count)
        at = first + np.arange((stop - first).max())
        taps.append(convert_to_tensor(np.where(at < stop, at, -1), "taps", dtype=dtypes.int32, backend=x.device))
    return taps
