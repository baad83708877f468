import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import INF, NAN, check, check_mistake, on_host, sample

IMAGES = sample((2, 2, 7, 5))


def resizing(x=IMAGES, **options):
    return lambda nn, x: nn.interpolate(x, **options), x


def sampling(*options):
    return lambda nn, x, grid: nn.grid_sample(x, grid, *options), IMAGES, sample((2, 3, 4, 2), seed=1) * 1.5


LIKE_TORCH = {
    "nearest": resizing(size=(10, 3)),
    "nearest by centres": resizing(size=(3, 8), mode="nearest-exact"),
    "bilinear": resizing(size=(4, 9), mode="bilinear"),
    "corners": resizing(size=(1, 9), mode="bilinear", align_corners=True),
    "bicubic": resizing(size=(9, 3), mode="bicubic"),
    "antialiased": resizing(size=(2, 8), mode="bilinear", antialias=True),
    "antialiased bicubic": resizing(size=(3, 8), mode="bicubic", antialias=True),
    "a factor": resizing(IMAGES[0], scale_factor=1.7, mode="linear"),
    "a recomputed factor": resizing(
        IMAGES[None], scale_factor=(2, 0.6, 1.5), mode="trilinear", recompute_scale_factor=True
    ),
    "area": resizing(size=3, mode="area"),
    "sampled": sampling("bilinear", "zeros", False),
    "sampled, border": sampling("bilinear", "border", True),
    "sampled, reflected": sampling("bilinear", "reflection", False),
    "sampled, mirrored": sampling("nearest", "reflection", True),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name, atol=1e-5)


@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
@pytest.mark.parametrize("name", ["bicubic", "sampled"])
def test_under_transforms(gpu, name, transform):
    check_like_torch(__name__, name, atol=1e-5, transform=transform)


@on_host
def torchs_pixels(mode, cases):
    import torch

    def pixels(length, options):
        # PyTorch's CPU kernels disagree on a few ties. That for channels last has the formula of its header.
        x = torch.arange(float(length)).expand(1, 4, 1, -1).contiguous(memory_format=torch.channels_last)
        return torch.nn.functional.interpolate(x, mode=mode, **options)[:, :1].contiguous().numpy()

    return [pixels(*case) for case in cases]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_pixels_are_torchs(cpu, mode):
    cases = [(length, {"size": (1, n)}) for length in (2, 14, 30, 62, 1000) for n in (2, 9, 23, 41, 46, 82, 97, 1920)]
    cases += [(length, {"scale_factor": (1, i / 10)}) for length in (20, 27, 50, 1000) for i in range(1, 40)]
    for (length, options), want in zip(cases, torchs_pixels(mode, cases), strict=True):
        check(tw.nn.interpolate(tw.arange(float(length))[None, None, None], mode=mode, **options), want)


@on_host
def torchs_interpolation(x, **options):
    import torch

    return torch.nn.functional.interpolate(torch.tensor(x), **options).numpy()


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_a_scale_factor_that_keeps_or_doubles_a_length(cpu, mode):
    for shape, factor in [((8, 8), 1.1), ((20, 8), 1.1), ((130, 8), 1.1), ((4, 4), 2.2), ((70, 4), 2.2)]:
        x, options = sample((1, 1, *shape)), {"scale_factor": factor, "mode": mode}
        check(tw.nn.interpolate(x, **options), torchs_interpolation(x, **options), atol=1e-4)


@on_host
def pillows(image, size, method):
    from PIL import Image

    return np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling[method.upper()]))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_resize_like_pillow(backend, method):
    image = sample((31, 9))
    check(tw.image.resize(image, (6, 13), method, antialias=True), pillows(image, (6, 13), method), atol=1e-6)


def test_the_same_size_is_a_copy(backend):
    x = tw.ones((2, 2))
    tw.image.resize(x, 2)[0] = 5
    check(x, np.ones((2, 2), np.float32))


def test_bytes_and_nan(backend):
    image = np.uint8([[[0, 255], [255, 255]]])
    check(tw.image.resize(image, (1, 4), "nearest", half_pixel=False), np.uint8([[[0, 0, 255, 255]]]))
    check(tw.image.resize(image, 1), np.float32([[[191.25]]]))
    check(tw.image.rotate(image, 0, fill_value=-1), np.float32(image))
    with_nan = np.float32([[[1, NAN, 3]]])
    check(tw.image.resize(with_nan, (1, 5), align_corners=True), np.float32([[[1, NAN, NAN, NAN, 3]]]))
    check(tw.image.transform(with_nan, [1, 0, 0, 0, 1, 0, 0, 0]), with_nan)


@on_host
def scipys(image, rows, columns, method, mode):
    from scipy.ndimage import map_coordinates

    mode = {"constant": "grid-constant", "wrap": "grid-wrap"}.get(mode, mode)
    return map_coordinates(image, [rows, columns], order=int(method == "bilinear"), mode=mode, cval=2)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize("mode", ["constant", "nearest", "reflect", "wrap"])
def test_transform_like_scipy(backend, method, mode):
    transforms = np.float32([[1.9, 0.33, -6.1, -0.71, 2.3, -3.07, 0.02, 0.03], [0.9, 0, 0.2, 0.1, 1.1, -0.33, 0, 0]])
    got, (y, x) = tw.image.transform(IMAGES, transforms, method, mode, 2, (8, 9)), np.mgrid[:8, :9]
    for i, (a, b, c, d, e, f, g, h) in enumerate(transforms):
        k = g * x + h * y + 1
        check(
            got[i, 1], scipys(IMAGES[i, 1], (d * x + e * y + f) / k, (a * x + b * y + c) / k, method, mode), atol=1e-5
        )


def test_rotate_and_flip(backend):
    square = IMAGES[..., :5, :]
    want = np.stack([np.rot90(square[0], 1, (1, 2)), np.rot90(square[1], 2, (1, 2))])
    check(tw.image.rotate(square, [np.pi / 2, np.pi]), want, atol=1e-5)
    check(tw.image.rotate(square, np.pi, "nearest", center=(1, 2))[..., :3, :], square[..., 2::-1, ::-1])
    check(tw.image.flip_up_down(tw.image.flip_left_right(IMAGES)), IMAGES[..., ::-1, ::-1])


def test_crop_and_resize(backend):
    boxes, which = np.float32([[0.1, 0.9, 0.8, 0.2], [-0.5, 0, 1, 1]]), tw.array([1, 0])
    got = tw.image.crop_and_resize(IMAGES, boxes, which, (4, 5), fill_value=7)
    rows, columns = np.meshgrid(np.linspace(0.1, 0.8, 4) * 6, np.linspace(0.9, 0.2, 5) * 4, indexing="ij")
    check(got[0, 0], scipys(IMAGES[1, 0], rows, columns, "bilinear", "nearest"), atol=1e-5)
    check(got[1, :, 1:], IMAGES[0, :, ::3])
    assert set(got[1, :, 0].ravel().tolist()) == {7}
    assert tw.image.crop_and_resize(IMAGES, tw.zeros((0, 4)), [], 3).shape == (0, 2, 3, 3)


def test_gradients_reach_the_boxes_and_the_angle(cpu):
    def function(x, boxes, angle):
        return tw.image.crop_and_resize(tw.image.rotate(x, angle), boxes, [1], 3)

    tw.testing.check_grads(function, [tw.array(IMAGES), tw.array([[0.11, 0.9, 0.8, 0.23]]), tw.array(0.3)], order=1)


def suppressed_one_by_one(boxes, scores, overlap, least, sigma):
    def iou(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    left, chosen = dict(enumerate(scores)), {}
    while left := {i: score for i, score in left.items() if score > least}:
        best = max(left, key=left.get)
        chosen[best] = left.pop(best)
        ious = {i: iou(boxes[i], boxes[best]) for i in left}
        left = {i: left[i] * (np.exp(-(u**2) / 2 / sigma) if sigma else 1) for i, u in ious.items() if u <= overlap}
    return np.int32(list(chosen)), np.float32(list(chosen.values()))


CORNERS = sample((40, 2))
BOXES, SCORES = np.hstack([CORNERS, CORNERS + 1 + np.abs(sample((40, 2), seed=1))]), np.round(sample(40, seed=2), 1)


@pytest.mark.parametrize("options", [(0.3, -INF, 0), (0.6, 0.05, 0.3)])
def test_non_max_suppression(backend, options):
    chosen, scores = suppressed_one_by_one(BOXES, SCORES, *options)
    got = tw.image.non_max_suppression(BOXES[:, [2, 1, 0, 3]], SCORES, None, *options, return_scores=True)
    check(got[0], chosen)
    check(got[1], scores, rtol=1e-5)
    check(tw.image.non_max_suppression(BOXES, SCORES, 2, *options), chosen[:2])


def test_padded_suppression_of_a_batch_under_jit(gpu):
    scores = np.stack([SCORES, SCORES - 1.5])
    suppress = tw.jit(tw.vmap(lambda scores: tw.image.non_max_suppression_padded(BOXES, scores, 5, 0.3, 0)))
    for row, chosen, _, count in zip(scores, *suppress(tw.array(scores)), strict=True):
        want = suppressed_one_by_one(BOXES, row, 0.3, 0, 0)[0][:5]
        check(chosen, np.pad(want, (0, 5 - len(want))))
        assert count.item() == len(want)


def test_suppression_of_little(backend):
    check(tw.image.non_max_suppression(tw.zeros((0, 4)), []), np.int32([]))
    check(tw.image.non_max_suppression(tw.zeros((3, 4)), [1, NAN, 2]), np.int32([2, 0]))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.image.resize(x, 2, "lanczos"), ValueError, "resize: method cannot be 'lanczos'"),
        (lambda x: tw.image.resize(x, (2, 0)), ValueError, r"resize: size .*\(2, 0\)"),
        (lambda x: tw.nn.interpolate(x[None]), ValueError, "interpolate: size is None"),
        (lambda x: tw.nn.interpolate(x[None], scale_factor=-1), ValueError, "interpolate: scale_factor"),
        (lambda x: tw.image.transform(x[None], x), ValueError, r"transform: transforms .*\(2, 3\)"),
        (lambda x: tw.image.rotate(x[None], x), ValueError, r"rotate: radians \(shape \(2, 3\)\)"),
        (lambda x: tw.image.crop_and_resize(x[None, None], x, [0], 2), ValueError, "crop_and_resize: boxes"),
        (lambda x: tw.nn.grid_sample(x[None, None], x), ValueError, "grid_sample: grid"),
        (lambda x: tw.image.non_max_suppression(x, x[0]), ValueError, "non_max_suppression: boxes"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
