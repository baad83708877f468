"""Operators that interpolate between pixels: resizing, grid sampling, RoiAlign and deformable convolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.manipulation import pad_pairs
from tensorweft.onnx._registry import Ints, along, choose, numbers, operator, positions
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.image.warping import clamped, folded, foldings, in_pixels
from tensorweft.ops.indexing.bounds import check_within

_TIE = 1e-6  # in onnxruntime, a position this close to the middle of two pixels is a tie
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def _cubic(d: Any, near: Any, a: float = -0.75) -> Any:
    """The cubic filter at distances of up to 2, in an array or a tensor. `near` marks those of up to 1."""
    return near * (((a + 2) * d - a - 3) * d * d + 1) + ~near * a * (d - 1) * (d - 2) ** 2


def _input_coordinates(mode: str, old: int, new: int, scale: Any, start: float, end: float) -> Any:
    """For each output pixel along an axis, its coordinate in the input.

    Rounding decides which pixel is nearest, so this repeats onnxruntime's arithmetic in its order, in the dtype of
    `scale`.
    """
    real = scale.dtype.type
    steps, half, last, gaps = np.arange(new, dtype=real), real(0.5), real(old - 1), real(max(new - 1, 1))
    start, end, centers = real(start), real(end), (steps + half) / scale
    margin = real(old / 2) * (real(1) - real(new) / (scale * real(old)))
    cropped = start * last + steps * (end - start) * last / gaps
    options = {
        "half_pixel": centers - half,
        "half_pixel_symmetric": (float(margin) + (np.arange(new) + 0.5) / float(scale) - 0.5).astype(real),
        "pytorch_half_pixel": centers - half if new > 1 else steps,
        "tf_half_pixel_for_nn": centers,
        "asymmetric": steps / scale,
        "align_corners": steps * last / gaps,
        "tf_crop_and_resize": cropped if new > 1 else np.full(1, half * (start + end) * last),
    }
    return choose(options, mode, "coordinate_transformation_mode").astype(np.float64)


def _sizes_and_scales(olds: Ints, sizes: Any, scales: Any, policy: str, real: Any) -> tuple[Ints, Any]:
    """The output's sizes and the scales, computed from whichever is given. The scales have the dtype `real`."""
    name, given = ("sizes", sizes) if sizes else ("scales", scales or [])
    if len(given) != len(olds) or not all(0 < each < math.inf or (sizes and each == 0) for each in given):
        message = f"{name} must have a positive number for each of {len(olds)} axes, but is {given}."
        raise invalid(ValueError, f"{message} Pass either scales or sizes, with one for each axis.")
    if not sizes:
        return (np.array(olds, np.float32) * np.array(scales, np.float32)).astype(int).tolist(), np.array(scales, real)
    if any(new and not old for old, new in zip(olds, sizes, strict=True)):
        raise invalid(ValueError, f"an empty axis must stay empty, but {olds} is to become {sizes}. Pad the input.")
    lengths = np.array(olds, real)
    scales = np.divide(np.array(sizes, real), lengths, out=np.ones_like(lengths), where=lengths > 0)
    if pick := choose(_POLICIES, policy, "keep_aspect_ratio_policy"):
        scales = np.full_like(scales, pick(scales))
        sizes = [int(each + 0.5) for each in (scales * lengths).tolist()]
    return sizes, scales


@operator("Resize Upsample", static="roi scales sizes", upcast=True)
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    axes: Any = None,
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    """Resizes one axis at a time, with positions and weights that are computed on the host."""
    mapping, radius, y = coordinate_transformation_mode, choose(_RADII, mode, "mode"), x
    if opset < 11:
        roi, scales, mapping = None, scales or roi, "asymmetric"
    axes, crops = axes or range(x.ndim), mapping == "tf_crop_and_resize"
    olds, real = [x.shape[axis] for axis in axes], np.float64 if radius and x.dtype == tw.float64 else np.float32
    sizes, scales = _sizes_and_scales(olds, sizes, scales, keep_aspect_ratio_policy, real)
    if sizes == olds and not crops:  # whatever the scales, as in onnxruntime
        return x
    if crops and roi and len(roi) != 2 * len(olds):
        message = f"roi must have a start and an end for each of {len(olds)} axes, but is {roi}."
        raise invalid(ValueError, f"{message} List all the starts, then all the ends.")
    spans, outside = pad_pairs(roi) if crops and roi else [(0, 1)] * len(olds), []
    for axis, old, new, scale, span in zip(axes, olds, sizes, scales, spans, strict=True):
        if (new == old if antialias else scale == 1) and span == (0, 1):
            continue
        if not new:
            y = tw.take(y, np.zeros(0, np.int32), axis)
            continue
        coordinates = _input_coordinates(mapping, old, new, scale, *span)
        if radius:
            stretch = min(float(scale), 1) if antialias else 1
            half_width = math.ceil(radius / stretch)
            taps = np.floor(coordinates) + np.arange(1 - half_width, half_width + 1)[:, None]
            d = np.minimum(abs(taps - coordinates) * stretch, radius)
            weights = 1 - d if radius == 1 else _cubic(d, d < 1, cubic_coeff_a)
            weights = weights * ((taps >= 0) & (taps < old)) if exclude_outside else weights
            weights = weights / np.where(total := weights.sum(0), total, 1)
            y = y if y.dtype.kind == "f" else cast(y, tw.float32)
            terms = (tw.take(y, at.astype(np.int32), axis) for at in taps.clip(0, old - 1))
            shares = (tw.asarray(along(weight, axis, x.ndim), y.dtype, device=y.device) for weight in weights)
            y = tw.add_n([term * share for term, share in zip(terms, shares, strict=True)])
        else:
            rounding = nearest_mode if opset > 10 else "ceil" if scale < 1 else "floor"
            nearest = choose(_ROUNDINGS, rounding, "nearest_mode")(coordinates)
            y = tw.take(y, nearest.clip(0, old - 1).astype(np.int32), axis)
        if crops:
            outside.append(along((coordinates < 0) | (coordinates > old - 1), axis, x.ndim))
    if x.dtype.kind in "iu":
        low, high = tw.iinfo(x.dtype).min, tw.iinfo(x.dtype).max
        y = y if y.dtype == x.dtype else cast(tw.clip(tw.rint(y), low, high), x.dtype)
        extrapolation_value = min(max(extrapolation_value, low), high)
    for mask in outside:  # last, so that no filter reads the value
        y = tw.where(mask, tw.full_like(y, extrapolation_value, shape=()), y)
    return y


def _weighted_neighbours(
    x: Tensor, images: Tensor, points: list[Tensor], radius: int = 1, edge: str = "zeros", corners: int = 0
) -> Tensor:
    """The weighted pixels around `points`, as (neighbours, ..., channels). `points` has a coordinate per axis."""
    index, weight, inside = images, tw.ones((), x.dtype, device=x.device), tw.ones((), bool, device=x.device)
    rank = max(each.ndim for each in (images, *points))
    for axis, (point, length) in enumerate(zip(points, x.shape[2:], strict=True)):
        offsets = along(positions(2 * radius or 1, x) - max(radius - 1, 0), axis, len(points) + rank)
        pixel = (tw.floor if radius else tw.rint)(point)
        taps = pixel + offsets
        if radius:  # without abs, whose gradient would vanish on a pixel, where training starts
            d = (point - pixel - offsets) * tw.where(offsets > 0, -1, 1)
            weight = weight * (1 - d if radius == 1 else _cubic(d, (offsets == 0) | (offsets == 1)))
        if edge == "reflection":
            period = max(2 * (length - corners), 1)
            taps = tw.minimum(taps % period, period - 1 + corners - taps % period)
        elif edge == "zeros":
            inside = inside & (taps >= 0) & (taps < length)
        index = index * length + cast(tw.clip(taps, 0, length - 1), tw.int32)
    pixels = tw.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
    terms = tw.take(pixels, tw.where(inside, index, len(pixels)), 0, mode="fill", fill_value=0) * weight[..., None]
    return terms.reshape(math.prod(terms.shape[: len(points)]), *terms.shape[len(points) :])


@operator("GridSample com.microsoft.GridSample", upcast=True)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    radius, edge = choose(_RADII, mode, "mode"), padding_mode
    fold = choose(foldings(align_corners), padding_mode, "padding_mode")
    axes = zip(tw.unstack(grid, axis=-1)[::-1], x.shape[2:], strict=True)
    points = [in_pixels(each, length, align_corners) for each, length in axes]
    if radius == 1 and edge != "zeros":  # Folding the points, not the taps, gives PyTorch's gradients at the borders.
        points, edge = [folded(at, length, fold) for at, length in zip(points, x.shape[2:], strict=True)], "border"
    terms = _weighted_neighbours(x, along(positions(len(x), x), 0, x.ndim - 1), points, radius, edge, align_corners)
    return tw.moveaxis(cast(terms.sum(0), x.dtype), -1, 1)


@operator("AffineGrid", static="size", upcast=True)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    """A lone row or column lies in the middle, as in PyTorch. The standard does not say where."""
    lines = [np.linspace(-1, 1, n) * (1 if align_corners and n > 1 else 1 - 1 / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    rows = tw.asarray(points.reshape(-1, len(size) - 1), theta.dtype, device=theta.device)
    return tw.matmul(rows, theta.mT).reshape(len(theta), *size[2:], len(lines))


@operator("RoiAlign", upcast=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
    opset: int,
) -> Tensor:
    """Points are laid out as (rows in a bin, columns in a bin, regions, height, width)."""
    check_within(
        images, 0, len(x) - 1, f"batch index {{value}} is out of range for {len(x)} images. Count them from 0."
    )
    centered = opset > 15 and coordinate_transformation_mode == "half_pixel"
    points, used, inside, counts = [], [], [], []
    for axis, bins in enumerate([output_height, output_width]):
        start, end = (rois[:, i - axis, None, None] * spatial_scale - 0.5 * centered for i in (1, 3))
        size = (end - start if centered else tw.maximum(end - start, 1)) / bins
        counts.append(tw.full_like(size, sampling_ratio) if sampling_ratio > 0 else tw.ceil(size))
        most = max(sampling_ratio, 0) or int(numbers(counts[axis].max(initial=1), "the size of a region"))
        samples = along(positions(most, x), axis, 5)
        used.append(samples < counts[axis])  # none, in a region of no size, which gives zeros
        counts[axis] = tw.maximum(counts[axis], 1)
        points.append(start + along(positions(bins, x), axis, 2) * size + (samples + 0.5) * size / counts[axis])
        inside.append((points[axis] >= -1) & (points[axis] <= x.shape[2 + axis]))
        points[axis] = clamped(points[axis], x.shape[2 + axis])
    terms = _weighted_neighbours(x, cast(images, tw.int32)[:, None, None], points, edge="border")
    terms, counted = tw.where((inside[0] & inside[1])[..., None], terms, 0), (used[0] & used[1])[..., None]
    if mode == "max":
        return tw.moveaxis(tw.where(counted[0, 0], tw.where(counted, terms, -math.inf).max((0, 1, 2)), 0), -1, 1)
    return tw.moveaxis(tw.where(counted, terms, 0).sum((0, 1, 2)) / (counts[0] * counts[1])[..., None], -1, 1)


@operator("DeformConv", upcast=True)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = None,
) -> Tensor:
    rank, images, taps, out = x.ndim - 2, len(x) * offset_group, math.prod(w.shape[2:]), offsets.shape[2:]
    window, outputs_at = (np.indices(each).reshape(rank, -1) for each in (w.shape[2:], out))
    window = window * np.reshape(dilations or 1, (-1, 1)) - np.reshape(pads[:rank] if pads else 0, (-1, 1))
    regular = window.T[..., None] + outputs_at * np.reshape(strides or 1, (-1, 1))
    points = tw.unstack(offsets.reshape(images, taps, rank, -1) + regular.astype(np.int32), axis=2)
    grouped = x.reshape(images, -1, *x.shape[2:])
    columns = _weighted_neighbours(grouped, along(positions(images, x), 0, 3), list(points)).sum(0)
    columns = columns if mask is None else columns * mask.reshape(images, taps, -1, 1)
    columns = tw.moveaxis(columns, -1, 1).reshape(len(x), group, -1, math.prod(out))
    y = (w.reshape(group, len(w) // group, -1) @ columns).reshape(len(x), len(w), *out)
    return y if bias is None else y + along(bias, 1, y.ndim)
