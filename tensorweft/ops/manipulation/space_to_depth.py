"""Moving blocks of pixels to and from the channels or the batch. The spatial axes are the last."""

import math
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.window_geometry import Padding, PerAxis, paddings, per_axis
from tensorweft.ops.manipulation.padding import pad
from tensorweft.ops.manipulation.reshaping import moveaxis, part, reshaped


@op
def pixel_shuffle(x: TensorLike, /, upscale_factor: int) -> Tensor:
    """(..., channels * r * r, height, width) to (..., channels, height * r, width * r). Neighbours make a block.

    >>> tw.nn.pixel_shuffle(tw.arange(8).reshape(8, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
    """
    return _from_channels(x, upscale_factor, "upscale_factor", (-5, -4, -3))


@op
def pixel_unshuffle(x: TensorLike, /, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`.

    >>> tw.nn.pixel_unshuffle(tw.ones((3, 4, 6)), 2).shape
    (12, 2, 3)
    """
    return _to_channels(x, downscale_factor, "downscale_factor", (-5, -4, -3))


@op
def depth_to_space(x: TensorLike, /, block_size: int) -> Tensor:
    """`pixel_shuffle` in TensorFlow's order, where a run of channels goes to each pixel of a block.

    >>> tw.nn.depth_to_space(tw.arange(8).reshape(8, 1, 1), 2).tolist()
    [[[0, 2], [4, 6]], [[1, 3], [5, 7]]]
    """
    return _from_channels(x, block_size, "block_size", (-3, -5, -4))


@op
def space_to_depth(x: TensorLike, /, block_size: int) -> Tensor:
    """The inverse of `depth_to_space`.

    >>> tw.nn.space_to_depth(tw.ones((3, 4, 6)), 2).shape
    (12, 2, 3)
    """
    return _to_channels(x, block_size, "block_size", (-3, -5, -4))


def _from_channels(data: Any, size: Any, name: str, places: Shape) -> Tensor:
    """Move channels into blocks of pixels.

    The last three axes are first split into five that end in height and width. `places` says which of them are the new
    channel, the row in the block and the column in the block.
    """
    x, r = _images(data, size, name)
    *batch, channels, height, width = x.shape
    if channels % (r * r):
        message = f"the square of {name} ({r}) must divide the channels of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Put them on the third axis from the end.")
    parts = [channels // (r * r) if place == places[0] else r for place in (-5, -4, -3)]
    moved = moveaxis(reshaped(x, (*batch, *parts, height, width)), places, (-5, -3, -1))
    return reshaped(moved, (*batch, channels // (r * r), height * r, width * r))


def _to_channels(data: Any, size: Any, name: str, places: Shape) -> Tensor:
    x, r = _images(data, size, name)
    *batch, channels, height, width = x.shape
    if height % r or width % r:
        raise invalid(ValueError, f"{name} ({r}) must divide the last two axes of x (shape {x.shape}). Pad them.")
    moved = moveaxis(reshaped(x, (*batch, channels, height // r, r, width // r, r)), (-5, -3, -1), places)
    return reshaped(moved, (*batch, channels * r * r, height // r, width // r))


def _images(data: Any, size: Any, name: str) -> tuple[Tensor, int]:
    x = convert_to_tensor(data, "x")
    check.rank(x=x, at_least=3)
    return x, per_axis(size, 1, name)[0]


@op
def space_to_batch(x: TensorLike, /, block_shape: PerAxis, padding: Padding = 0) -> Tensor:
    """Pad the last axes with zeros, cut them into blocks, and make a batch of each position in a block.

    `x` is (batch, ..., *spatial), with a spatial axis for each length of `block_shape`.

    >>> tw.nn.space_to_batch([[1, 2, 3]], [2], [(0, 1)]).tolist()
    [[1, 3], [2, 0]]
    """
    x, block, first = _batch_and_block(x, block_shape)
    x = pad(x, ((0, 0),) * first + paddings(padding, x.shape[first:], block, block))
    counts, rests = zip(*map(divmod, x.shape[first:], block), strict=True)
    if any(rests):
        message = f"block_shape {block} must divide the last axes of x, whose shape with its padding is {x.shape}."
        raise invalid(ValueError, f"{message} Pass padding='same'.")
    cut = reshaped(x, (*x.shape[:first], *(n for pair in zip(counts, block, strict=True) for n in pair)))
    moved = moveaxis(cut, range(first + 1, cut.ndim, 2), range(len(block)))
    return reshaped(moved, (math.prod(block) * len(x), *x.shape[1:first], *counts))


@op
def batch_to_space(x: TensorLike, /, block_shape: PerAxis, crops: Padding = 0) -> Tensor:
    """The inverse of `space_to_batch`. `crops` is cut off where that has its padding.

    >>> tw.nn.batch_to_space([[1, 3], [2, 0]], [2], [(0, 1)]).tolist()
    [[1, 2, 3]]
    """
    x, block, first = _batch_and_block(x, block_shape)
    batch, rest = divmod(len(x), math.prod(block))
    lengths = tuple(n * size for n, size in zip(x.shape[first:], block, strict=True))
    sides = paddings(crops, lengths, block, block)
    if rest or any(sum(pair) > length for pair, length in zip(sides, lengths, strict=True)):
        message = f"the size of block_shape {block} must divide the batch of x (shape {x.shape}), and crops {sides}"
        raise invalid(ValueError, f"{message} must fit into {lengths}. Pass what space_to_batch was given.")
    cut = reshaped(x, (*block, batch, *x.shape[1:]))
    y = reshaped(moveaxis(cut, range(len(block)), range(first + 1, cut.ndim, 2)), (batch, *x.shape[1:first], *lengths))
    for axis, (before, after) in enumerate(sides, first):
        y = part(y, axis, slice(before, y.shape[axis] - after))
    return y


def _batch_and_block(data: Any, block_shape: Any) -> tuple[Tensor, Shape, int]:
    x, rank = convert_to_tensor(data, "x"), max(len(check.whole_numbers(block_shape, "block_shape")), 1)
    check.rank(x=x, at_least=rank + 1)
    return x, per_axis(block_shape, rank, "block_shape"), x.ndim - rank
