import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import INF, NAN, check, check_mistake, sample, strided_views, with_tiny_limits


def case(name, shape, *args, ties=False, **options):
    x = sample(shape)
    return lambda nn, x: getattr(nn, name)(x, *args, **options), np.round(x) if ties else x


def with_indices(name, shape, *args):
    def function(nn, x):
        y, indices = getattr(nn, name)(x, *args, return_indices=True)
        return y + indices

    return function, np.round(sample(shape))


LIKE_TORCH = {
    "max": case("max_pool2d", (2, 3, 7, 6), 3, 2, 1),
    "max with ties": case("max_pool2d", (3, 7, 6), (2, 3), 1, ties=True),
    "max dilated": case("max_pool2d", (1, 2, 9, 8), (3, 2), (2, 3), 1, 2, ceil_mode=True),
    "max 1-d": case("max_pool1d", (2, 2, 5), 2, 2, 1, ceil_mode=True),
    "max of a window that hangs over": case("max_pool1d", (2, 2), 3, 2, ceil_mode=True),
    "max 3-d": case("max_pool3d", (2, 2, 4, 5, 6), (2, 3, 2), (1, 2, 3), (1, 1, 0)),
    "max of a huge window": case("max_pool2d", (1, 66, 65), 65, 1, ties=True),
    "indices": with_indices("max_pool2d", (2, 2, 6, 7), 3, 2, 1),
    "indices 3-d": with_indices("max_pool3d", (2, 4, 3, 4), 2, 1),
    "mean": case("avg_pool2d", (2, 3, 7, 6), 3, 2, 1),
    "mean without padding": case("avg_pool2d", (2, 7, 6), 3, 2, 1, True, False),
    "mean in ceil mode": case("avg_pool2d", (2, 2, 6, 6), 3, 2, 1, True),
    "mean with gaps": case("avg_pool1d", (2, 2, 11), 2, 3),
    "mean 3-d": case("avg_pool3d", (1, 2, 4, 5, 6), (2, 3, 2), (1, 2, 3), (1, 1, 0), True),
    "mean of a huge window": case("avg_pool2d", (1, 66, 65), 65, 1),
    "divisor": case("avg_pool2d", (2, 6, 6), 3, 2, 1, True, divisor_override=5),
    "global": case("adaptive_avg_pool2d", (2, 3, 5, 4), 1),
    "adaptive, evenly": case("adaptive_avg_pool2d", (2, 6, 4), (3, None)),
    "adaptive": case("adaptive_avg_pool3d", (2, 2, 5, 7, 3), (3, 4, 5)),
    "adaptive 1-d": case("adaptive_avg_pool1d", (2, 10), 4),
    "adaptive max": with_indices("adaptive_max_pool2d", (2, 2, 5, 7), (3, 4)),
    "adaptive max, evenly": with_indices("adaptive_max_pool1d", (2, 8), 2),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name)


@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
@pytest.mark.parametrize("name", ["max", "mean without padding"])
def test_under_transforms(backend, name, transform):
    check_like_torch(__name__, name, transform=transform)


@with_tiny_limits
def test_views(backend):
    for x, array in strided_views(sample((5, 9, 9, 12))):
        blocks = array[..., : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2].reshape(
            *x.shape[:2], x.shape[2] // 2, 2, -1, 2
        )
        check(tw.nn.max_pool2d(x, 2), blocks.max((3, 5)))


def test_special_values(backend):
    x = tw.array([[1, NAN, -INF, -INF, INF, 2]])
    y, indices = tw.nn.max_pool1d(x, 2, padding=[(2, 0)], return_indices=True)
    check(y, np.float32([[-INF, NAN, -INF, INF]]))
    check(indices, np.int32([[6, 1, 2, 4]]))
    check(tw.nn.avg_pool1d(x, 2), np.float32([[NAN, -INF, INF]]))
    check(tw.nn.max_pool1d(np.int8([[-128, -5, -7]]), 2, padding="same"), np.int8([[-5, -7]]))


def test_dilated_mean(backend):
    def function(x):
        return tw.nn.avg_pool1d(x, 2, 1, 1, count_include_pad=False, dilation=2)

    check(function([[1.0, 2.0, 5.0, 8.0]]), np.float32([[2, 3, 5, 5]]))
    tw.testing.check_grads(function, [tw.array(sample((2, 5)))], order=1)


@pytest.mark.parametrize("pool", [tw.nn.max_pool2d, tw.nn.avg_pool2d])
def test_one_dispatch_and_no_copy(fresh_gpu, pool):
    x = tw.array(sample((2, 32, 32, 8))).transpose(0, 3, 1, 2)
    with tw.profile() as profile:
        y = pool(x, 3, 2, 1)
    assert profile.dispatches == 1
    assert tw.memory().peak_bytes <= x.nbytes + y.nbytes


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.max_pool2d(x, 1), ValueError, "max_pool2d: x must have 3 or more axes"),
        (lambda x: tw.nn.max_pool1d(x, 4), ValueError, r"max_pool1d: the window spans \(4,\)"),
        (lambda x: tw.nn.max_pool1d(x, 0), ValueError, "max_pool1d: kernel_size .*got 0"),
        (lambda x: tw.nn.max_pool1d(x > 0, 1), TypeError, "max_pool1d: .*bool"),
        (lambda x: tw.nn.avg_pool1d(x[:, :0], 1, padding=1), ValueError, "avg_pool1d: .*empty"),
        (lambda x: tw.nn.avg_pool1d(x, 1, divisor_override=0), ValueError, "avg_pool1d: divisor_override"),
        (lambda x: tw.nn.adaptive_avg_pool1d(x, (1, 2)), ValueError, "adaptive_avg_pool1d: output_size"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
