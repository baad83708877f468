"""The gradients of warps where they have a kink: on pixels and borders, which is where the identity puts each point."""

import itertools

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import NAN, check, sample

IMAGES, IDENTITY = sample((2, 2, 3, 5)), np.float32([1, 0, 0, 0, 1, 0, 0, 0])
PADDINGS = {"constant": "zeros", "nearest": "border", "reflect": "reflection"}


def half_pixels(shape, corners):
    """A grid of each pixel, each point between two, and more than an image's length of them on both sides."""
    lines = [(np.arange(-2 * n - 2, 4 * n + 2) + 1 - corners) / max(n - corners, 1) - 1 for n in shape]
    return np.stack(np.meshgrid(*lines, indexing="ij")[::-1], -1)[None].astype(np.float32)


def sampling(shape, mode, padding, corners):
    def function(nn, x, grid):
        return nn.grid_sample(x, grid, mode, padding, corners)

    return function, sample((1, 2, *shape)), half_pixels(shape, corners)


def torchs_transform(nn, x, numbers, mode):
    import torch

    height, width = x.shape[2:]
    a, b, c, d, e, f, g, h = numbers.T[..., None, None]
    down, across = torch.arange(height)[:, None], torch.arange(width)
    depth = g * across + h * down + 1
    points = torch.stack([a * across + b * down + c, d * across + e * down + f], -1) / depth[..., None]
    if mode == "wrap":  # among copies of it, as many as keep the grid exact
        x, points = x.repeat(1, 1, 4, 4), points + torch.tensor([width, height])
    grid = (2 * points + 1) / torch.tensor(x.shape[:1:-1]) - 1
    return nn.grid_sample(x, grid, "bilinear", PADDINGS.get(mode, "zeros"), False)


def transforming(mode):
    def function(nn, x, numbers):
        return tw.image.transform(x, numbers, fill_mode=mode) if nn is tw.nn else torchs_transform(nn, x, numbers, mode)

    return function, sample((2, 2, 2, 4)), np.stack([IDENTITY, np.float32([2, 0, -3, 0, 1, 1, 0, 0])])


def rotating(mode):
    def function(nn, x, angles):
        if nn is tw.nn:
            return tw.image.rotate(x, angles, fill_mode=mode)
        import torch

        c, s = angles.cos(), angles.sin()
        numbers = [c, -s, 1.5 - 1.5 * c + 0.5 * s, s, c, 0.5 - 1.5 * s - 0.5 * c, 0 * c, 0 * c]
        return torchs_transform(nn, x, torch.stack(numbers, -1), mode)

    return function, sample((2, 2, 2, 4)), np.float32([0, 0.4])


def cropping(x, *boxes):
    def function(nn, x, boxes):
        if nn is tw.nn:
            return tw.image.crop_and_resize(x, boxes, [0, 1], (3, 5), fill_value=7)
        import torch

        rows, columns = (boxes[:, [i]].lerp(boxes[:, [i + 2]], torch.linspace(0, 1, n)) for i, n in enumerate((3, 5)))
        grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[..., None]), -1) * 2 - 1
        inside = (grid.abs() <= 1).all(-1)[:, None]
        return nn.grid_sample(x, grid, "bilinear", "border", True).where(inside, 7)

    return function, x, np.float32(boxes)


def an_identity_grid(nn, x, grid):
    return nn.grid_sample(x, grid, padding_mode="border", align_corners=True)


LIKE_TORCH = {
    **{
        f"grid_sample, {padding}, {corners}": sampling((3, 5) if corners else (2, 4), "bilinear", padding, corners)
        for padding, corners in itertools.product(PADDINGS.values(), [False, True])
    },
    **{f"grid_sample of one row, {each}": sampling((1, 2), "bilinear", each, True) for each in PADDINGS.values()},
    "grid_sample, nearest": sampling((2, 4), "nearest", "reflection", False),
    **{f"transform, {mode}": transforming(mode) for mode in (*PADDINGS, "wrap")},
    **{f"rotate, {mode}": rotating(mode) for mode in PADDINGS},
    "crop_and_resize of all": cropping(IMAGES, [0, 0, 1, 1], [1, 1, 0, 0]),
    "crop_and_resize beyond": cropping(IMAGES, [0.5, -0.25, 1.5, 0.75], [1, 0.5, 1, 1]),
    "crop_and_resize of one row": cropping(IMAGES[:, :, :1], [0, 0, 1, 1], [0.5, 0.25, 0.5, 0.75]),
    "points that round to either side of a pixel": (
        an_identity_grid,
        sample((1, 2, 7, 11)),
        np.float32(np.stack(np.meshgrid(np.linspace(-1, 1, 11), np.linspace(-1, 1, 7)), -1)[None]),
    ),
}
ON_THE_GPU = [
    "grid_sample, border, True",
    "grid_sample, reflection, False",
    "transform, nearest",
    "crop_and_resize of all",
]


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(cpu, name):
    check_like_torch(__name__, name, atol=2e-5)


@pytest.mark.parametrize("name", ON_THE_GPU)
def test_like_torch_on_the_gpu(gpu, name):
    check_like_torch(__name__, name, atol=2e-5)


@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
def test_under_transforms(backend, transform):
    check_like_torch(__name__, "grid_sample, border, True", atol=2e-5, transform=transform)


WARPS = {
    "border": (lambda x, grid: tw.nn.grid_sample(x, grid, padding_mode="border"), half_pixels((3, 5), False)),
    "mirror": (lambda x, grid: tw.nn.grid_sample(x, grid, "bilinear", "reflection", True), half_pixels((3, 5), True)),
    "nearest": (lambda x, numbers: tw.image.transform(x, numbers, fill_mode="nearest"), IDENTITY),
    "wrap": (lambda x, numbers: tw.image.transform(x, numbers, fill_mode="wrap"), IDENTITY),
    "the same fill": (lambda x, numbers: tw.image.transform(x, numbers, fill_value=100), IDENTITY),
    "a fill of NaN": (lambda x, numbers: tw.image.transform(x, numbers, fill_value=NAN), IDENTITY),
    "rotate": (lambda x, angle: tw.image.rotate(x, angle, fill_mode="reflect"), np.float32(0)),
    "crop": (lambda x, boxes: tw.image.crop_and_resize(x, boxes, [0], (3, 5)), np.float32([[0, 0, 1, 1]])),
    "crop beyond, into NaN": (
        lambda x, boxes: tw.nan_to_num(tw.image.crop_and_resize(x, boxes, [0], (3, 5), fill_value=NAN)),
        np.float32([[0.1, 0, 0.9, 2]]),
    ),
}


@pytest.mark.parametrize("name", WARPS)
def test_a_flat_image_has_no_slope_or_curvature(cpu, name):
    warp, start = WARPS[name]
    start, flat = tw.array(start), tw.full((1, 1, 3, 5), 100.0)
    slope = tw.grad(lambda at: warp(flat, at).sum())
    change = tw.jvp(lambda at: warp(flat, at), [start], [tw.ones_like(start)])[1]
    for each in slope(start), change, tw.grad(lambda at: slope(at).sum())(start):
        check(each, np.zeros(each.shape, np.float32))
