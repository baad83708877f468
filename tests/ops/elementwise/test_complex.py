import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import INF, NAN, check, on_host, sample

pytestmark = pytest.mark.usefixtures("backend")

A, B = sample((5, 70), "complex64"), sample((70, 3), "complex64", seed=1)

GRADIENTS = {
    "parts": (lambda xp, z: xp.real(z) * xp.imag(xp.conj(z) * z * z), A),
    "from real numbers": (lambda xp, x: (x * (1 + 2j)) @ B, A.real.copy()),
}


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, z: z * z - z + 1j,
        lambda xp, z: z @ B,
        lambda xp, z: xp.stack([xp.sum(z, 1), xp.max(z, 1), xp.min(z, 1), xp.prod(z[:, :9], 1)]),
        lambda xp, z: xp.cumsum(z, 1),
        lambda xp, z: xp.sinc(z - z[0]),
        lambda xp, z: xp.take(z, xp.argmax(z, 1), 1),
        lambda xp, z: xp.where(z < z[0], -z, 0),
        lambda xp, z: xp.astype(xp.astype(z, xp.bool), xp.complex64),
    ],
)
def test_arithmetic_reductions_and_products(function):
    check(function(tw, tw.array(A)), function(np, A), 1e-5, 1e-5)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name, atol=1e-5)


def grid(*sizes):
    """Every number whose parts are among `sizes`, their negatives and NaN."""
    parts = np.float32([*sizes, *(-each for each in sizes), NAN])
    z = np.empty((len(parts), len(parts)), np.complex64)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def in_complex128(name, *arrays):
    """C libraries differ in the signs that C99 leaves open. The cpu follows its own, and the GPU follows glibc."""
    return numpys_answer(name, *arrays) if tw.get_backend() == "cpu" else on_host(numpys_answer)(name, *arrays)


def numpys_answer(name, *arrays):
    special = {"sec": lambda z: 1 / np.cos(z), "rsqrt": lambda z: 1 / np.sqrt(z), "reciprocal": lambda z: 1 / z}
    with np.errstate(all="ignore"):
        result = (special.get(name) or getattr(np, name))(*(each.astype(np.complex128) for each in arrays))
        return result.astype({"c": np.complex64, "f": np.float32, "b": bool}[result.dtype.kind])


def check_parts(got, want, ulps=4):
    """Each part is near its value, on the scale of the larger. C99 leaves the sign of zero open only beside a NaN."""
    assert got.dtype == want.dtype
    got, want = (np.stack([each.real, each.imag]).astype(np.float64) for each in (got.numpy(), want))
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    allowed = np.broadcast_to(ulps * 2.0**-23 * np.where(finite, np.abs(want), 0).max(0) + 1.2e-38, want.shape)
    np.testing.assert_array_less(np.abs(got[finite] - want[finite]), allowed[finite])
    zeros = (want == 0) & (got == 0) & ~np.isnan(want).any(0)
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


SCATTERED = np.complex64(sample(2000, "complex64") * 10.0 ** np.linspace(-3, 1.5, 2000))
EDGES = grid(0.0, 1e-30, 1e-3, 0.5, 1, 2, 30, 88.9, 1e10, 1e30, 3e38, INF)
WHOLE_PLANE = """abs angle sqrt exp log log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh rint isnan isinf isfinite isreal"""


@pytest.mark.parametrize("name", WHOLE_PLANE.split())
def test_cuts_special_values_and_extremes(name):
    z = np.concatenate([SCATTERED, EDGES])
    check_parts(getattr(tw, name)(z), in_complex128(name, z))


@pytest.mark.parametrize("name", ["exp2", "expm1", "log1p", "sign", "square", "reciprocal", "rsqrt", "sec"])
def test_other_functions(name):
    z = SCATTERED[np.abs(SCATTERED) < 2]
    check_parts(getattr(tw, name)(z), in_complex128(name, z))


@pytest.mark.parametrize(
    ("name", "z", "want"),
    [
        ("log1p", [1e-30 + 1e-20j, -1, complex(-2, -0.0)], [1e-30 + 1e-20j, -INF, -np.pi * 1j]),
        ("expm1", [1e-30 + 1e-20j, INF, complex(-INF, INF)], [1e-30 + 1e-20j, INF, -1]),
        ("expm1", [88.875 + 1j], [np.exp(88.875 + 1j)]),
        ("sign", [0, complex(5, -INF), 3e38 + 3e38j, 3e-30 - 4e-30j], [0, -1j, 0.5**0.5 * (1 + 1j), 0.6 - 0.8j]),
    ],
)
def test_small_and_large_parts(name, z, want):
    got, want = getattr(tw, name)(np.complex64(z)), np.complex64(want)
    check(tw.real(got), want.real, rtol=5e-7)
    check(tw.imag(got), want.imag, rtol=5e-7)


def all_pairs(*sizes):
    return [each.ravel() for each in np.meshgrid(grid(*sizes), grid(*sizes))]


def test_divide():
    for a, b in (all_pairs(0.0, 0.5, 3, INF), (SCATTERED, SCATTERED[::-1])):
        check_parts(tw.divide(a, b), in_complex128("divide", a, b))
    check(
        tw.divide(np.complex64([3e38 + 3e38j]), np.complex64([3e38 + 3e38j, 2 + 2j])), np.complex64([1, 1.5e38]), 3e-7
    )


def test_power():
    for a, b in (all_pairs(0.0, 0.5, 1, 2, INF), (SCATTERED, sample(2000, "complex64", seed=1))):
        check_parts(tw.power(a, b), in_complex128("power", a, b))
    check(tw.power(np.complex64([1j, 1 + 1j, 2j]), np.complex64([2, 8, -2])), np.complex64([-1, 16, -0.25]))
    check(tw.power(np.complex64([1e30 + 1e30j]), np.complex64([2, -2])), np.complex64([complex(0, INF), 0]))


def test_functions_of_each_part():
    z = np.concatenate([SCATTERED, grid(0.0, 2.5, INF)])
    check(tw.nan_to_num(z, nan=7), np.nan_to_num(z, nan=7))
    check_parts(tw.round(z, 2), np.round(z, 2), ulps=0)
    check(tw.clip(SCATTERED, -1j, 0.5), np.clip(SCATTERED, -1j, 0.5))
    a, b = all_pairs(0.0, 1, 1.2, INF)
    with np.errstate(all="ignore"):
        check(tw.isclose(a, b, rtol=0.18, equal_nan=True), np.isclose(a, b, rtol=0.18, equal_nan=True))
