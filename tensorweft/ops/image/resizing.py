"""Resizing, axis by axis. The taps and their weights depend on the lengths alone, so they are made in float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops._shared.window_geometry import PerAxis, per_axis
from tensorweft.ops.indexing.gathering import take, unchecked_take
from tensorweft.ops.pooling import adaptive_avg_pool

_RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2}
_MODES = {"nearest": 0, "nearest-exact": 0, "area": 0, "linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2}
_ROUNDING_ERROR = 1e-9


@op
def resize(
    images: TensorLike,
    size: PerAxis,
    method: str = "bilinear",
    *,
    align_corners: bool = False,
    half_pixel: bool = True,
    antialias: bool = False,
) -> Tensor:
    """Resample the last two axes to `size`, (height, width), by "nearest", "bilinear" or "bicubic" interpolation.

    The images' outer edges line up. With `align_corners` the centres of the corner pixels do instead, and without
    `half_pixel` only the first pixels, which is TensorFlow.js's default. `antialias` gives Pillow's filters, which
    widen as the image shrinks. "nearest" keeps the dtype, and the others give floats.

    >>> tw.image.resize([[0.0, 4.0]], (1, 4)).tolist()
    [[0.0, 1.0, 3.0, 4.0]]
    """
    x = convert_to_tensor(images, "images")
    check.rank(images=x, at_least=2)
    check.one_of(method, _RADII, "method")
    return _resized(x, per_axis(size, 2, "size"), None, _RADII[method], align_corners, half_pixel, antialias)


@op
def interpolate(
    x: TensorLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`tw.image.resize` with PyTorch's arguments, for `x` (batch, channels, ...) with one to three spatial axes.

    The modes are "nearest", "nearest-exact" (by the pixels' centres), "linear", "bilinear", "trilinear", "bicubic" and
    "area". Give either `size` or `scale_factor`.

    >>> tw.nn.interpolate([[[1, 2]]], scale_factor=2).tolist()
    [[[1, 1, 2, 2]]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=3, at_most=5)
    check.one_of(mode, _MODES, "mode")
    rank, steps = x.ndim - 2, None
    if (size is None) == (scale_factor is None):
        raise invalid(ValueError, f"size is {brief(size)} and scale_factor is {brief(scale_factor)}. Pass one of them.")
    if scale_factor is not None:
        given: Any = scale_factor if check.holds_several(scale_factor) else [scale_factor] * rank
        factors = [check.real_number(each, "scale_factor") for each in given]
        if len(factors) != rank or not all(0 < each < math.inf for each in factors):
            message = f"scale_factor must be one positive number or {rank}, but got {brief(scale_factor)}."
            raise invalid(ValueError, f"{message} Give one for all the spatial axes, or one for each.")
        size = [int(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
        steps = None if recompute_scale_factor else [1 / factor for factor in factors]
    lengths = per_axis(size, rank, "size")
    if mode == "area":
        return adaptive_avg_pool(rank, x, lengths)
    if steps:
        multiples = _whole_ratios(mode, lengths, antialias)
        axes = zip(x.shape[2:], lengths, steps, strict=True)
        steps = [old / new if old and new / old in multiples else step for old, new, step in axes]
    return _resized(x, lengths, steps, _MODES[mode], bool(align_corners), mode != "nearest", antialias, like_torch=True)


def _whole_ratios(mode: str, lengths: Shape, antialias: bool) -> tuple[int, ...]:
    """The ratios of new to old length at which PyTorch's CPU kernels ignore `scale_factor`, and use that ratio."""
    if mode == "nearest":
        return (1, 2) if len(lengths) == 2 and sum(lengths) <= 128 else ()
    return (1,) if antialias or _MODES[mode] == 1 else ()


def _resized(
    x: Tensor,
    counts: Shape,
    steps: list[float] | None,
    radius: int,
    corners: bool,
    centres: bool,
    antialias: bool,
    *,
    like_torch: bool = False,
) -> Tensor:
    lengths = x.shape[-len(counts) :]
    if 0 in lengths:
        raise invalid(ValueError, f"the last {len(counts)} axes of shape {x.shape} must not be empty. Pad them.")
    dtype = inexact(x.dtype) if radius else x.dtype
    y = cast(x._snapshot(), working_dtype(dtype) if radius else dtype)
    # The axis that shrinks most goes first, which leaves the least work for the others.
    for i in sorted(range(len(counts)), key=lambda i: counts[i] / lengths[i]):
        axis, length, count = x.ndim - len(counts) + i, lengths[i], counts[i]
        step = (length - 1) / max(count - 1, 1) if corners else steps[i] if steps else length / count
        if count == length and (corners or step == 1):
            continue
        half = 0.5 * (centres and not corners)
        at = (np.arange(count) + half) * step - half
        if radius:
            taps, weights = _filter(at, length, radius, max(step, 1) if antialias else None)
            terms = unchecked_take(y, convert_to_tensor(taps, "taps", dtype=dtypes.int32, backend=x.device), axis)
            weights = weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
            y = (terms * convert_to_tensor(weights, "weights", dtype=y.dtype, backend=x.device)).sum(axis)
        else:
            if like_torch and not corners:  # its float32 step decides where a result lies on the edge of two pixels
                nearest = np.floor((np.arange(count) + half).astype(np.float32) * np.float32(step))
            else:
                nearest = np.floor(at + 0.5 * (corners or centres) + _ROUNDING_ERROR)
            y = take(y, nearest.clip(0, length - 1).astype(np.int32), axis)
    return cast(y, dtype)


def _filter(at: Any, length: int, radius: int, stretch: float | None) -> tuple[Any, Any]:
    """The positions that each result reads, and their weights, both of shape (taps, results).

    A tap of weight 0 is moved past the end, where it reads 0, so that a NaN in the image cannot reach the result.
    """
    support = radius * (stretch or 1)
    taps = np.floor(at - support) + 1 + np.arange(math.ceil(2 * support))[:, None]
    distances = np.abs(taps - at) / (stretch or 1)
    if radius == 1:
        weights = np.maximum(1 - distances, 0)
    else:  # Keys's cubic, with the slope at 1 that Pillow has, or else PyTorch and OpenCV
        slope, d = -0.5 if stretch else -0.75, np.minimum(distances, 2)
        weights = np.where(d < 1, ((slope + 2) * d - slope - 3) * d * d + 1, slope * (d - 1) * (d - 2) ** 2)
    if stretch:
        weights *= (taps >= 0) & (taps < length)
        weights /= weights.sum(0)
    return np.where(weights == 0, length, taps.clip(0, length - 1)), weights
