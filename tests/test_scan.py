import numpy as np
import pytest
from helpers import EPSILON, FLOATS, GPU_DTYPES, INF, NAN, check, rounded, sample, strided_views, widened

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_dtypes(dtype, axis):
    x = sample((70, 67), dtype)
    if dtype in FLOATS:
        sizes = abs(widened(x))
        check(tw.cumsum(rounded(sizes, dtype), axis), rounded(np.cumsum(sizes, axis), dtype), max(EPSILON[dtype], 1e-5))
    else:
        check(tw.cumsum(x, axis), np.cumsum(x, axis, "int32" if dtype == "bool" else dtype))


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1,), (64,), (65,), (4097,), (300_001,), (100_001, 2)])
def test_lengths(shape):
    x = sample(shape, "int32")
    check(tw.cumsum(x, 0), np.cumsum(x, 0, np.int32))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_strided(axis):
    for x, array in strided_views(sample((3, 66, 20), "int16")):
        check(x.cumsum(axis), array.cumsum(axis, np.int16))


def test_non_finite_values_reach_only_later_elements():
    x = np.ones(300, np.float32)
    x[[100, 200]] = INF, -INF
    check(tw.cumsum(x), np.float32([*range(1, 101), *[INF] * 100, *[NAN] * 100]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_negative_zeros_stay_negative_until_a_positive_one(dtype):
    x = rounded([-0.0] * 5000 + [0.0, -0.0], dtype)
    assert np.array_equal(np.signbit(widened(tw.cumsum(x))), np.signbit(np.cumsum(widened(x))))
