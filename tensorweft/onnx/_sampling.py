"""Reading an image between its pixels: resizing, grids, regions and deformable convolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._manipulation import pairs
from tensorweft.onnx._registry import Ints, along, choose, numbers, operator, positions
from tensorweft.ops.convert import cast

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _weights(distance: Any, radius: int, a: float = -0.75) -> Any:
    """Of a linear or cubic filter, for an array or a tensor."""
    d = abs(distance)
    if radius == 1:
        return (d < 1) * (1 - d)
    return (d < 1) * (((a + 2) * d - a - 3) * d * d + 1) + ((d >= 1) & (d < 2)) * a * (d - 1) * (d - 2) ** 2


def _sources(mode: str, old: int, new: int, scale: float, start: float, end: float) -> Any:
    """Where along an axis each result lies."""
    steps = np.arange(new)
    centers, fractions = (steps + 0.5) / scale - 0.5, steps / max(new - 1, 1)
    options = {
        "half_pixel": centers,
        "half_pixel_symmetric": centers + (old - new / scale) / 2,
        "pytorch_half_pixel": centers * (new > 1),
        "tf_half_pixel_for_nn": centers + 0.5,
        "asymmetric": steps / scale,
        "align_corners": steps * (old - 1) / max(new - 1, 1),
        "tf_crop_and_resize": (start + (fractions + 0.5 * (new == 1)) * (end - start)) * (old - 1),
    }
    return choose(options, mode, "coordinate_transformation_mode")


@operator("Resize Upsample", known="roi scales sizes", wide=True)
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
    """Axis by axis, with positions and weights from the host."""
    mapping, radius, y = coordinate_transformation_mode, choose(_RADII, mode, "mode"), x
    if opset < 11:
        roi, scales, mapping = None, scales or roi, "asymmetric"
    axes = axes or range(x.ndim)
    olds = np.array([x.shape[axis] for axis in axes])
    if not sizes:
        sizes = (olds.astype(np.float32) * np.array(scales, np.float32)).astype(int)
    elif pick := {"not_larger": min, "not_smaller": max}.get(keep_aspect_ratio_policy):
        scales = np.full(len(olds), pick(sizes / olds))
        sizes = (olds * scales + 0.5).astype(int)
    else:
        scales = sizes / np.maximum(olds, 1)
    for axis, new, scale, span in zip(axes, sizes, scales, pairs(roi or []) or [(0, 1)] * len(olds), strict=True):
        sources = _sources(mapping, old := x.shape[axis], new, scale or 1, *span)
        if np.array_equal(sources, np.arange(old)) and scale >= 1:
            continue
        if radius:
            stretch = min(scale, 1) if antialias else 1
            taps = np.floor(sources) + np.arange(1 - (reach := math.ceil(radius / stretch)), reach + 1)[:, None]
            weights = _weights((taps - sources) * stretch, radius, cubic_coeff_a)
            weights = weights * ((taps >= 0) & (taps < old)) if exclude_outside else weights
            weights = weights / np.where(total := weights.sum(0), total, 1)
            y = y if y.dtype.kind == "f" else cast(y, tw.float32)
            terms = (tw.take(y, at.astype(np.int32), axis) for at in taps.clip(0, old - 1))
            shares = (tw.asarray(along(weight, axis, x.ndim), y.dtype, device=y.device) for weight in weights)
            y = tw.add_n([term * share for term, share in zip(terms, shares, strict=True)])
        else:
            rounding = nearest_mode if opset > 10 else "ceil" if scale < 1 else "floor"
            y = tw.take(
                y, choose(_ROUNDINGS, rounding, "nearest_mode")(sources).clip(0, old - 1).astype(np.int32), axis
            )
        if mapping == "tf_crop_and_resize":
            y = tw.where(along((sources < 0) | (sources > old - 1), axis, x.ndim), extrapolation_value, y)
    if y.dtype != x.dtype:
        y = cast(tw.clip(tw.rint(y), tw.iinfo(x.dtype).min, tw.iinfo(x.dtype).max), x.dtype)
    return y


def _terms(
    x: Tensor, images: Tensor, points: list[Tensor], radius: int = 1, edge: str = "zeros", corners: int = 0
) -> Tensor:
    """The weighted neighbours of `points`, in pixels along each spatial axis, as (neighbours, ..., channels)."""
    index, weight, inside = images, tw.ones((), x.dtype, device=x.device), tw.ones((), bool, device=x.device)
    rank = max(each.ndim for each in (images, *points))
    for axis, (point, length) in enumerate(zip(points, x.shape[2:], strict=True)):
        offsets = along(positions(2 * radius or 1, x) - max(radius - 1, 0), axis, len(points) + rank)
        taps = (tw.floor if radius else tw.rint)(point) + offsets
        if radius == 1:  # without abs, whose gradient would vanish on a pixel, where training starts
            weight = weight * (1 - (taps - point) * (2 * offsets - 1))
        elif radius:
            weight = weight * _weights(taps - point, radius)
        if edge == "reflection":
            period = max(2 * (length - corners), 1)
            taps = tw.minimum(taps % period, period - 1 + corners - taps % period)
        elif edge == "zeros":
            inside = inside & (taps >= 0) & (taps < length)
        index = index * length + cast(tw.clip(taps, 0, length - 1), tw.int32)
    pixels = tw.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
    terms = tw.take(pixels, tw.where(inside, index, len(pixels)), 0, mode="fill", fill_value=0) * weight[..., None]
    return terms.reshape(math.prod(terms.shape[: len(points)]), *terms.shape[len(points) :])


@operator("GridSample com.microsoft.GridSample", wide=True)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    axes = zip(tw.unstack(grid, axis=-1)[::-1], x.shape[2:], strict=True)
    points = [((each + 1) * (length - align_corners) - 1 + align_corners) / 2 for each, length in axes]
    images = along(positions(len(x), x), 0, x.ndim - 1)
    terms = _terms(x, images, points, choose(_RADII, mode, "mode"), padding_mode, align_corners)
    return tw.moveaxis(cast(terms.sum(0), x.dtype), -1, 1)


@operator("AffineGrid", known="size", wide=True)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    rows = tw.asarray(points.reshape(-1, len(size) - 1), theta.dtype, device=theta.device)
    return tw.matmul(rows, theta.mT).reshape(len(theta), *size[2:], len(lines))


@operator("RoiAlign", wide=True)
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
    centered = opset > 15 and coordinate_transformation_mode == "half_pixel"
    points, used, inside, counts = [], [], [], []
    for axis, bins in enumerate([output_height, output_width]):
        start, end = (rois[:, i - axis, None, None] * spatial_scale - 0.5 * centered for i in (1, 3))
        size = (end - start if centered else tw.maximum(end - start, 1)) / bins
        counts.append(tw.full_like(size, sampling_ratio) if sampling_ratio > 0 else tw.maximum(tw.ceil(size), 1))
        most = max(sampling_ratio, 0) or int(numbers(counts[axis].max(initial=1), "the size of a region"))
        samples = along(positions(most, x), axis, 5)
        points.append(start + size * (along(positions(bins, x), axis, 2) + (samples + 0.5) / counts[axis]))
        used.append(samples < counts[axis])
        inside.append((points[axis] >= -1) & (points[axis] <= x.shape[2 + axis]))
        points[axis] = tw.clip(points[axis], 0, x.shape[2 + axis] - 1)
    terms = _terms(x, cast(images, tw.int32)[:, None, None], points, edge="border")
    terms, counted = tw.where((inside[0] & inside[1])[..., None], terms, 0), (used[0] & used[1])[..., None]
    if mode == "max":
        return tw.moveaxis(tw.where(counted, terms, -math.inf).max((0, 1, 2)), -1, 1)
    return tw.moveaxis(tw.where(counted, terms, 0).sum((0, 1, 2)) / (counts[0] * counts[1])[..., None], -1, 1)


@operator("DeformConv", wide=True)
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
    window, places = (np.indices(each).reshape(rank, -1) for each in (w.shape[2:], out))
    window = window * np.reshape(dilations or 1, (-1, 1)) - np.reshape(pads[:rank] if pads else 0, (-1, 1))
    regular = window.T[..., None] + places * np.reshape(strides or 1, (-1, 1))
    points = tw.unstack(offsets.reshape(images, taps, rank, -1) + regular.astype(np.int32), axis=2)
    columns = _terms(x.reshape(images, -1, *x.shape[2:]), along(positions(images, x), 0, 3), list(points)).sum(0)
    columns = columns if mask is None else columns * mask.reshape(images, taps, -1, 1)
    columns = tw.moveaxis(columns, -1, 1).reshape(len(x), group, -1, math.prod(out))
    y = (w.reshape(group, len(w) // group, -1) @ columns).reshape(len(x), len(w), *out)
    return y if bias is None else y + along(bias, 1, y.ndim)
