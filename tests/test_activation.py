import numpy as np
import pytest
from helpers import EPSILON, FLOATS, GPU_DTYPES, INF, NAN, check, edge_values, rounded, sample, scipy_call, widened

import tensorweft as tw

pytestmark = [pytest.mark.usefixtures("backend")]
softmaxes = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_relu(dtype):
    x = edge_values(dtype)
    check(tw.nn.relu(x), rounded(np.maximum(widened(x), 0), dtype))


@softmaxes
@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(name, dtype, axis):
    x = sample((3, 5, 300), dtype)
    want = rounded(scipy_call(f"special.{name}", widened(x), axis), dtype)
    check(getattr(tw.nn, name)(x, axis), want, rtol=max(EPSILON[dtype], 2e-6), atol=2e-7)


def test_extreme_and_masked_inputs():
    x = np.float32([[1e4, 1e4, -1e4], [0, -INF, 0], [NAN, 0, 0]])
    check(tw.nn.softmax(x), np.float32([[0.5, 0.5, 0], [0.5, 0, 0.5], [NAN] * 3]))
    half = np.log(0.5)
    check(tw.nn.log_softmax(x), np.float32([[half, half, half - 2e4], [half, -INF, half], [NAN] * 3]), rtol=1e-6)


@softmaxes
def test_little(name):
    function = getattr(tw.nn, name)
    check(function(3), np.float32(name == "softmax"))
    for shape in [(0, 3), (3, 0)]:
        check(function(tw.zeros(shape)), np.zeros(shape, np.float32))
