import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    EPSILON,
    INF,
    NAN,
    check,
    check_mistake,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

MODES = ["full", "same", "valid"]
each_function = pytest.mark.parametrize("name", ["correlate", "convolve"])


def whole(length, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.round(sample(length, seed=seed) * 2)


@with_tiny_limits
@each_function
@pytest.mark.parametrize(
    "lengths", [(1, 1), (5, 1), (5, 2), (2, 5), (4, 6), (6, 4), (3, 3), (40, 19), (300, 270)], ids=str
)
def test_modes(backend, name, lengths):
    a, v = whole(lengths[0]), whole(lengths[1], 1)
    for mode in MODES:
        check(getattr(tw, name)(a, v, mode), getattr(np, name)(a, v, mode))


@pytest.mark.parametrize(
    ("n", "m", "mode"), [(100_000, 100_000, "valid"), (7, 100_000, "full"), (600_000, 700, "same")], ids=str
)
def test_long_operands(fresh_gpu, n, m, mode):
    a, v = whole(n), whole(m, 1)
    check(tw.correlate(a, v, mode), np.correlate(a, v, mode))
    assert tw.memory().peak_bytes < 64 * max(n, m)


@each_function
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_dtypes(backend, name, dtype):
    a, v = sample(9, dtype), sample(4, dtype, 1)
    result = dtype if dtype in (*EPSILON, "complex64") else "float32"
    a_wide, v_wide = widened(a) * 1.0, widened(v) * 1.0
    if dtype.endswith("int64"):
        a, v, a_wide, v_wide = a >> 32, v >> 32, (a >> 32) * 1.0, (v >> 32) * 1.0
    want = getattr(np, name)(a, v) * 1.0 if dtype == "bool" else getattr(np, name)(a_wide, v_wide)
    check(getattr(tw, name)(a, v), rounded(want, result), EPSILON.get(dtype, 0), 1e-6 * np.abs(want).max())


@pytest.mark.parametrize("special", [INF, NAN])
def test_special_values_reach_only_their_own_sums(backend, special):
    a, v = np.ones(40, "float32"), np.ones(3, "float32")
    for x in (a, v):
        x[1] = special
        check(tw.convolve(a, v), np.convolve(a, v))
        x[1] = 1


def test_strided(backend):
    for x, array in strided_views(whole(21)):
        check(tw.convolve(x, x[:5]), np.convolve(array, array[:5]))
    check(tw.convolve(2, [1, 2]), np.array([2, 4], "float32"))


@pytest.mark.parametrize("points", [-1, 0, 1, 2, 9, 64])
def test_windows(backend, points):
    for name, args in [("bartlett", ()), ("blackman", ()), ("hamming", ()), ("hanning", ()), ("kaiser", (8.6,))]:
        check(getattr(tw, name)(points, *args), getattr(np, name)(points, *args).astype("float32"))
    assert str(tw.hanning(points, device="meta").device).startswith("meta")


def case(name, mode, n, m):
    return lambda xp, a, v: getattr(xp, name)(a, v, mode), sample(n, "complex64"), sample(m, "complex64", 1)


GRADIENTS = {
    f"{name} {mode} {n} {m}": case(name, mode, n, m)
    for name in ("correlate", "convolve")
    for mode in MODES
    for n, m in [(7, 4), (4, 7)]
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(backend, name):
    check_gradients(__name__, name, atol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.correlate(x, x), ValueError, r"correlate: .*\(2, 3\)"),
        (lambda x: tw.convolve(x[0], []), ValueError, "convolve: .*empty"),
        (lambda x: tw.convolve(x[0], x[0], "wrap"), ValueError, "convolve: 'wrap'"),
        (lambda x: tw.hamming("3"), TypeError, "hamming: .*'3'"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
