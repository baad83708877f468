import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.tuning.defaults import SOFTWARE
from tests.conftest import new_gpu
from tests.support.helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    check,
    dtype_name,
    in_every_class,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)


def agree(x, y, a, b):
    dtype = dtype_name(a)
    if dtype in FLOATS:
        a, b = widened(a), widened(b)
        check(x @ y, rounded(a @ b, dtype), EPSILON[dtype], 1e-6 * np.max(np.abs(a) @ np.abs(b), initial=0))
    else:
        check(x @ y, np.matmul(a, b, dtype="int32" if dtype == "int8" else dtype))


def agree_on_shapes(a_shape, b_shape, dtype="float32"):
    a, b = sample(a_shape, dtype), sample(b_shape, dtype, seed=1)
    agree(tw.array(a), tw.array(b), a, b)


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 1), (1, 1)),
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 3, 5), (5, 4)),
        ((3, 5), (2, 5, 4)),
        ((2, 1, 3, 4), (5, 4, 8)),
        ((3, 40, 12), (3, 12, 36)),
        ((67, 61), (61, 70)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
        ((0,), (0,)),
        ((0, 2, 3), (1, 3, 2)),
        ((3, 100_001), (100_001, 2)),
        ((300_000,), (300_000,)),
        ((70_000, 2, 2), (70_000, 2, 2)),
    ],
    ids=str,
)
def test_shapes(backend, shapes):
    agree_on_shapes(*shapes)


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_dtypes(backend, dtype):
    agree_on_shapes((33, 3), (3, 35), dtype)
    agree_on_shapes((4, 600), (600, 8), dtype)


@in_every_class
def test_strided(backend):
    for (x, a), (y, b) in zip(strided_views(sample((24, 24))), strided_views(sample((24, 24), seed=1)), strict=True):
        agree(x, y.T, a, b.T)
        agree(x.T, y, a.T, b)


@in_every_class
def test_infinity_stays_in_its_row_and_column(backend):
    a, b = np.ones((35, 7), np.float32), np.ones((7, 33), np.float32)
    a[-1, -1], b[-1, -1] = INF, INF
    check(tw.matmul(a, b), (a[:, :, None] * b).sum(axis=1))


def test_long_contraction_when_the_output_alone_fills_the_device(use):
    use(new_gpu(tuning=SOFTWARE._replace(full_occupancy=1)))
    check(tw.ones((4, 300_000)) @ tw.ones((300_000, 4)), np.full((4, 4), 300_000, np.float32))
