"""Sampling images at computed points.

Gradients flow to the images and, unless the method is "nearest", to the points. As in PyTorch, a point exactly on a
pixel gets the slope toward the next pixel, and a point on a border that repeats or reflects gets none.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import StopGradient
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops._shared.window_gather import indices
from tensorweft.ops._shared.window_geometry import PerAxis, per_axis
from tensorweft.ops.elementwise import cos, floor, isfinite, minimum, rint, sin, where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import flip, reshaped, swapaxes

_METHODS = ("bilinear", "nearest")
_Tap: TypeAlias = tuple[Tensor, Tensor]
"""Offsets into the pixels, and whether each lies in the image."""


@op
def flip_left_right(images: TensorLike) -> Tensor:
    """Mirror images (..., height, width).

    >>> tw.image.flip_left_right([[1, 2], [3, 4]]).tolist()
    [[2, 1], [4, 3]]
    """
    return flip(images, -1)


@op
def flip_up_down(images: TensorLike) -> Tensor:
    """Turn images (..., height, width) upside down.

    >>> tw.image.flip_up_down([[1, 2], [3, 4]]).tolist()
    [[3, 4], [1, 2]]
    """
    return flip(images, -2)


@op
def crop_and_resize(
    images: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    size: PerAxis,
    method: str = "bilinear",
    fill_value: float = 0,
) -> Tensor:
    """Cut boxes out of `images` (batch, channels, height, width), and resample each to `size`.

    A box is (top, left, bottom, right), from 0 at the centre of the first pixel to 1 at that of the last. It may be
    flipped, and what lies outside the image is `fill_value`. `box_indices` names the image of each box.

    >>> tw.image.crop_and_resize([[[[0.0, 4.0, 8.0]]]], [[0, 1, 0, 0.5]], [0], (1, 3)).tolist()
    [[[[8.0, 6.0, 4.0]]]]
    """
    x = _images(images, method, 4, boxes, box_indices)
    corners, which = _numbers(boxes, "boxes", x), convert_to_tensor(box_indices, "box_indices", backend=x.device)
    if which.ndim != 1 or corners.shape != (len(which), 4):
        message = f"boxes (shape {corners.shape}) and box_indices (shape {which.shape}) must be (n, 4) and (n,)."
        raise invalid(ValueError, f"{message} Reshape them.")
    if which.size:
        check.integer(box_indices=which)
        message = f"box index {{value}} is out of range for {len(x)} images. Count them from 0."
        check_within(on_host_or_device(box_indices, "box_indices"), 0, len(x) - 1, message)
    points, inside = [], []
    for axis, (count, length) in enumerate(zip(per_axis(size, 2, "size"), x.shape[2:], strict=True)):
        # Whole weights and one division, so that points on a pixel, or half way to the next, are exact.
        later, parts = (np.arange(count), count - 1) if count > 1 else (np.ones(1), 2)
        first, last = corners[:, axis, None], corners[:, axis + 2, None]
        weighted = first * _numbers(parts - later, "size", x) + last * _numbers(later, "size", x)
        inside.append((weighted >= 0) & (weighted <= parts))
        points.append(clamped(weighted * (length - 1) / parts, length))
    which = where((which >= 0) & (which < len(x)), cast(which, dtypes.int32), -1)
    y = _sampled(x, which, points[0][:, :, None], points[1][:, None], method, 0)
    return where(inside[0][:, None, :, None] & inside[1][:, None, None], y, fill_value)


@op
def transform(
    images: TensorLike,
    transforms: TensorLike,
    method: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    size: PerAxis | None = None,
) -> Tensor:
    """Warp `images` (batch, channels, height, width), whose batch axis may be absent, by one transform or one each.

    For eight numbers a to h, the result's column x and row y show the point ``(a*x + b*y + c, d*x + e*y + f) / k`` of
    the image, where ``k = g*x + h*y + 1``. Beyond the edges `fill_mode` gives a "constant", the "nearest" pixel, or
    copies that "reflect" or "wrap". `size` is that of the result.

    >>> tw.image.transform([[[1.0, 2.0, 3.0]]], [1, 0, 1, 0, 1, 0, 0, 0], fill_mode="wrap").tolist()
    [[[2.0, 3.0, 1.0]]]
    """
    x = _images(images, method, 3, transforms)
    check.one_of(fill_mode, ("constant", "nearest", "reflect", "wrap"), "fill_mode")
    batch, numbers = reshaped(x, (1,) * (4 - x.ndim) + x.shape), _numbers(transforms, "transforms", x)
    if numbers.shape not in ((8,), (1, 8), (len(batch), 8)):
        message = f"transforms must have shape (8,) or ({len(batch)}, 8), but has {numbers.shape}."
        raise invalid(ValueError, f"{message} Flatten a 3 by 3 matrix whose last element is 1, and drop that.")
    height, width = x.shape[-2:] if size is None else per_axis(size, 2, "size")
    a, b, c, d, e, f, g, h = (reshaped(numbers[..., i], (numbers.size // 8, 1, 1)) for i in range(8))
    down, across = indices(height, x)[:, None], indices(width, x)
    depth = g * across + h * down + 1
    numerators, divisor = (d * across + e * down + f, a * across + b * down + c), where(depth == 0, 1, depth)
    points = (where(depth == 0, math.nan, each / divisor) for each in numerators)
    rows, columns = (folded(at, length, fill_mode) for at, length in zip(points, x.shape[-2:], strict=True))
    y = _sampled(batch, indices(len(batch), x), rows, columns, method, fill_value, wraps=fill_mode == "wrap")
    return reshaped(y, y.shape[4 - x.ndim :])


@op
def rotate(
    images: TensorLike,
    radians: TensorLike,
    method: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    center: TensorLike | None = None,
) -> Tensor:
    """Turn images anticlockwise, by one angle or one each, around the middle or the pixel `center`, (row, column).

    The other arguments are those of `transform`.

    >>> tw.image.rotate([[[1, 2], [3, 4]]], tw.pi / 2, "nearest").tolist()
    [[[2, 4], [1, 3]]]
    """
    x = _images(images, method, 3, radians, center)
    angles = _numbers(radians, "radians", x)
    middle = _numbers([(length - 1) / 2 for length in x.shape[-2:]] if center is None else center, "center", x)
    if angles.shape not in ((), x.shape[:-3]) or middle.shape != (2,):
        message = f"radians (shape {angles.shape}) must be one angle or one for each image (shape {x.shape}), and"
        raise invalid(ValueError, f"{message} center (shape {middle.shape}) a row and a column. Reshape them.")
    (row, column), c, s, zero = middle, cos(angles), sin(angles), angles * 0
    numbers = [c, -s, column - c * column + s * row, s, c, row - s * column - c * row, zero, zero]
    return transform(x, stack(numbers, -1), method, fill_mode, fill_value)


@op
def grid_sample(
    x: TensorLike, grid: TensorLike, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
) -> Tensor:
    """Read `x` (batch, channels, height, width) at the (x, y) points of `grid` (batch, rows, columns, 2).

    -1 and 1 are the image's edges, or with `align_corners` the centres of its outermost pixels. `mode` is "bilinear"
    or "nearest", and `padding_mode` "zeros", "border" or "reflection".

    >>> tw.nn.grid_sample([[[[2.0, 4.0]]]], [[[[0.0, 0.0], [1.0, 0.0]]]]).tolist()
    [[[[3.0, 2.0]]]]
    """
    x = _images(x, mode, 4, grid, names=("x", "mode"))
    check.one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    grid = _numbers(grid, "grid", x)
    if grid.ndim != 4 or (len(grid), grid.shape[3]) != (len(x), 2):
        raise invalid(
            ValueError, f"grid must have shape ({len(x)}, rows, columns, 2), but has {grid.shape}. Reshape it."
        )
    rows, columns = (
        folded(in_pixels(grid[..., i], length, align_corners), length, foldings(align_corners)[padding_mode])
        for i, length in zip((1, 0), x.shape[2:], strict=True)
    )
    if mode == "nearest":
        rows, columns = rint(rows), rint(columns)  # PyTorch rounds halves to even
    return _sampled(x, indices(len(x), x), rows, columns, mode, 0)


def _images(data: Any, method: str, rank: int, *others: Any, names: tuple[str, str] = ("images", "method")) -> Tensor:
    x = convert_to_tensor(data, names[0], backend=backend_of(others))
    check.kind(x.dtype, "biuf", "real", names[0])
    check.rank(at_least=rank, at_most=4, **{names[0]: x})
    check.one_of(method, _METHODS, names[1])
    if 0 in x.shape[-2:]:
        raise invalid(ValueError, f"the last two axes of {names[0]} (shape {x.shape}) must not be empty. Pad them.")
    return x


def _numbers(data: Any, name: str, beside: Tensor) -> Tensor:
    return convert_to_tensor(data, name, dtype=working_dtype(beside.dtype), backend=beside.device)


def in_pixels(at: Tensor, length: int, align_corners: int) -> Tensor:
    """Convert grid coordinates, from -1 to 1, to pixels.

    The order of operations is PyTorch's, since rounding decides on which side of a pixel a point falls.
    """
    return (at + 1) * ((length - 1) / 2) if align_corners else (at + 1) * (length / 2) - 0.5


def clamped(at: Tensor, length: int) -> Tensor:
    """Like `clip`, but a point on the first or last pixel has no gradient, as in PyTorch."""
    return where(at <= 0, 0, where(at >= length - 1, length - 1, at))


def foldings(align_corners: int) -> dict[str, str]:
    """The mode of `folded` for each `padding_mode` of a grid."""
    return {"zeros": "constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}


def folded(at: Tensor, length: int, mode: str) -> Tensor:
    """Map points outside the image to points inside it.

    "reflect" mirrors at the image's outer edges, and "mirror" at the centres of its first and last pixels.
    """
    if mode in ("constant", "wrap"):
        return at % length if mode == "wrap" else at
    if mode != "nearest" and length > 1:
        margin = 0.5 * (mode == "reflect")
        period = 2 * (length - 1 + 2 * margin)
        at = abs(at + margin) % period
        at = minimum(at, period - at) - margin
    return clamped(at, length)


def _sampled(
    x: Tensor, which: Tensor, rows: Tensor, columns: Tensor, method: str, fill: Any, *, wraps: bool = False
) -> Tensor:
    """Sample the images numbered `which` (n,) at these points, giving shape (n, channels, *points).

    The result is `fill` for a point that is outside or NaN, and for the image number -1.
    """
    batch, channels, height, width = x.shape
    pixels = reshaped(swapaxes(x, 0, 1), (channels, size := batch * height * width))
    which = which[:, None, None]

    def tap(at: Tensor, length: int) -> _Tap:
        at = at % length if wraps else at
        return cast(at, dtypes.int32), (at >= 0) & (at < length)

    def row_tap(at: Tensor) -> _Tap:
        row, inside = tap(at, height)
        return (which * height + row) * width, inside & (which >= 0)

    def read(row: _Tap, column: _Tap) -> Tensor:
        inside = row[1] & column[1]
        found = unchecked_take(pixels, where(inside, row[0] + column[0], size), 1)
        return where(inside, found if method == "nearest" else cast(found, rows.dtype), fill)

    if method == "nearest":
        return swapaxes(read(row_tap(floor(rows + 0.5)), tap(floor(columns + 0.5), width)), 0, 1)
    top, left = floor(rows), floor(columns)
    down, across = where(isfinite(rows), rows - top, 0), where(isfinite(columns), columns - left, 0)
    before, after = tap(left, width), tap(left + 1, width)
    upper, lower = (_between(read(row, before), read(row, after), across) for row in map(row_tap, (top, top + 1)))
    return cast(swapaxes(_between(upper, lower, down), 0, 1), inexact(x.dtype))


def _between(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """Interpolate linearly.

    A NaN in `second` is ignored where `share` is 0, and `share` has a gradient only between finite pixels.
    """
    is_finite = isfinite(second)
    second = where(is_finite | (share != 0), second, 0)
    share = where(is_finite & isfinite(first), share, ENGINE.run_kernel(StopGradient, {"x": share}, {}))
    return first * (1 - share) + second * share
