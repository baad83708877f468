import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import check_like_torch
from tests.support.helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    NAN,
    check,
    check_mistake,
    edge_values,
    in_software_class,
    rounded,
    sample,
    scipy_call,
    widened,
)

pytestmark = [pytest.mark.usefixtures("backend")]
softmaxes = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_relu(dtype):
    x = edge_values(dtype)
    check(tw.nn.relu(x), rounded(np.maximum(widened(x), 0), dtype))


@in_software_class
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


POINTS = np.float32([*sample(30) * 3, 0, -3, 3, 6, -1, 1, -100, 100, 1e-4, -1e-4, 25])
PLAIN = "relu6 hardtanh leaky_relu elu celu selu gelu silu mish softplus logsigmoid softsign hardsigmoid hardswish"
LIKE_TORCH = {
    **{name: (lambda nn, x, name=name: getattr(nn, name)(x), POINTS) for name in PLAIN.split()},
    "gelu by tanh": (lambda nn, x: nn.gelu(x, approximate="tanh"), POINTS),
    "parameters": (lambda nn, x: nn.elu(x, 2.0) + nn.celu(x, 0.5) + nn.softplus(x, 2.0, 1.0), POINTS),
    "prelu": (lambda nn, x, weight: nn.prelu(x, weight), sample((2, 3, 4)), sample(3)),
    "glu": (lambda nn, x: nn.glu(x, 0), sample((4, 3))),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(name):
    check_like_torch(__name__, name)


def test_nan_passes_through():
    for name in PLAIN.split():
        check(getattr(tw.nn, name)([NAN]), np.float32([NAN]))


def test_half_floats_are_rounded_once():
    x = sample(50, "float16")
    check(tw.nn.silu(x), rounded(widened(x) / (1 + np.exp(-widened(x))), "float16"))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.gelu(x, "fast"), ValueError, "gelu: approximate cannot be 'fast'"),
        (lambda x: tw.nn.glu(x), ValueError, "glu: axis 1 .*even"),
        (lambda x: tw.nn.prelu(x, [1, 2]), ValueError, r"prelu: weight \(shape \(2,\)\)"),
        (lambda x: tw.nn.silu(x * 1j), TypeError, "silu: .*complex64"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
