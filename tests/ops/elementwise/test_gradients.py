import math

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import INF, NAN, check, sample

# The rules launch only kernels that other tests run under tiny limits.
pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)]

X, Y = sample((3, 7)), sample(7, seed=1)
INSIDE, POSITIVE = np.tanh(X) * 0.9, np.abs(X) + 0.2
Z, W = sample((3, 7), "complex64"), sample(7, "complex64", seed=1)


def call(name):
    return lambda xp, *arrays: getattr(xp, name)(*arrays)


def calls(names, *arrays, prefix=""):
    return {prefix + name: (call(name), *arrays) for name in names.split()}


def erf(xp, x):
    if xp is tw:
        return tw.erf(x)
    from jax.scipy import special

    return special.erf(x)


def arccosh(xp, z):
    """JAX's own rule has the wrong sign in the left half-plane."""
    return tw.arccosh(z) if xp is tw else xp.log(z + xp.sqrt(z + 1) * xp.sqrt(z - 1))


SMOOTH = {
    **calls("sin cos sinh cosh arctan arcsinh exp2 expm1 sinc square deg2rad rad2deg", X),
    **calls("arcsin arccos arctanh tan", INSIDE),
    **calls("log2 log10 log1p cbrt reciprocal", POSITIVE),
    **calls("arctan2 hypot logaddexp logaddexp2", X, Y),
    "arccosh": (call("arccosh"), POSITIVE + 1),
    "erf": (erf, X),
    "ldexp": (lambda xp, x: xp.ldexp(x, np.arange(-3, 4, dtype=np.int32)) ** 2, X),
    "rsqrt": (lambda xp, x: tw.rsqrt(x) if xp is tw else x**-0.5, POSITIVE),
    "sec": (lambda xp, x: tw.sec(x) if xp is tw else 1 / xp.cos(x), INSIDE),
}
COMPLEX = {
    **calls("abs angle sqrt exp exp2 expm1 log log2 log10 log1p square reciprocal sinc", Z, prefix="complex "),
    **calls("sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh", Z, prefix="complex "),
    **calls("divide power", Z, W, prefix="complex "),
    "complex arccosh": (arccosh, Z),
    "complex sign": (lambda xp, z: tw.sign(z) if xp is tw else z / xp.abs(z), Z),  # JAX's own has no derivative
    "complex power of a real": (lambda xp, x, w: x**w + w**x + w**3, POSITIVE, W),
}
GRADIENTS = {
    **SMOOTH,
    **COMPLEX,
    **calls("floor ceil trunc rint sign nan_to_num", X * 3),
    **calls("fmod copysign", X * 3, Y),
    "round": (lambda xp, x: x * xp.round(x), X),
    "clip": (call("clip"), X, Y - 0.5, Y[::-1] + 0.5),
    "heaviside": (call("heaviside"), np.round(X), Y),
    "select": (lambda xp, x, y: xp.select([x > 1, x > y], [x * y, y], x), X, Y),
    "nextafter": (lambda xp, x: tw.nextafter(x, 9) if xp is tw else x, X),  # JAX has no rule
}


@pytest.mark.parametrize("name", list(GRADIENTS))
def test_against_jax(name):
    check_gradients(__name__, name, atol=1e-5)


def slope(function):
    """The gradient of a real function of the result, in either namespace."""

    def of(xp, *arrays):
        if xp is tw:
            grad = tw.grad
        else:
            from jax import grad
        return grad(lambda *each: xp.sum(xp.real(function(xp, *each))), tuple(range(len(arrays))))(*arrays)

    return of


SECOND = {f"slope of {name}": (slope(function), *arrays) for name, (function, *arrays) in (SMOOTH | COMPLEX).items()}
GRADIENTS |= SECOND


@pytest.mark.parametrize("name", SECOND)
def test_second_order_against_jax(name):
    check_gradients(__name__, name, rtol=1e-4, atol=1e-4)


def gradient(function):
    return tw.grad(lambda x: function(x).sum())


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (lambda x: tw.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 1, 1, 1, 0]),
        (lambda x: tw.clip(1.0, x, 3), [0, 1, 2, 4], [0, 0, 1, 0]),
        (lambda x: tw.clip(1.0, 0, x), [-1, 0.5, 1, 2], [1, 1, 0, 0]),
        (lambda x: tw.maximum(x, 1) + 2 * tw.minimum(NAN, x), [NAN, 0], [3, 2]),
        (lambda x: 0**x, [-1, 0, 1], [-INF, 0, 0]),
        (lambda x: tw.hypot(x, 0), [0, -3e38, 1e-30], [NAN, -1, 1]),
        (lambda x: tw.arctan2(x, 0) + tw.arctan2(0, x), [0, 1], [0, 0]),
        (lambda x: tw.arctan2(x, 1e25), [0, 1e25], [1e-25, 5e-26]),
        (lambda x: tw.angle(x * 1j) + tw.abs(x * 1j), [0, 2], [0, 1]),
        (lambda x: tw.copysign(x, -1), [-2, 0, 2], [1, 0, -1]),
        (tw.sinc, [0, 1e-4, 1, 1e7], [0, -(math.pi**2) / 3e4, -1, 1e-7]),
        (gradient(tw.sinc), [0, 1e-4], [-(math.pi**2) / 3] * 2),
        (lambda x: tw.divide_no_nan(x + 1, x), [0, 2], [0, -0.25]),
        (gradient(lambda x: tw.divide_no_nan(1, x)), [0, 2], [0, 0.25]),
        (lambda x: tw.logaddexp(x, 0), [-INF, -200, 0, 200, INF], [0, 0, 0.5, 1, 1]),
        (lambda x: tw.logaddexp2(x, -INF), [-INF, 0, INF], [0.5, 1, 1]),
        (gradient(lambda x: tw.logaddexp(x, 0)), [-INF, 0, INF], [0, 0.25, 0]),
        (tw.arcsin, [-1, 0, 1], [INF, 1, INF]),
        (tw.arccosh, [1, 1e30], [INF, 1e-30]),
        (tw.arcsinh, [0, -1e30], [1, 1e-30]),
        (tw.arctan, [INF, 1e30], [0, 0]),
        (tw.expm1, [-30, 0], [math.exp(-30), 1]),
        (tw.erf, [-INF, 30], [0, 0]),
        (tw.cbrt, [0, -8], [INF, 1 / 12]),
        (lambda x: tw.round(x, 2), [0.123, 3e38], [0, 0]),
        (tw.nan_to_num, [NAN, INF, 1], [0, 0, 1]),
        (lambda x: tw.fmod(1, x), [0.1, -0.1], [-9, 9]),
    ],
)
def test_kinks_zeros_and_saturation(function, x, want):
    check(gradient(function)(tw.array(x, "float32")), np.float32(want), rtol=2e-6)


def test_float16_slopes_do_not_overflow_on_the_way():
    check(gradient(lambda x: tw.arctan(x) * 1024)(tw.array([512], "float16")), np.float16([2**-8]))
    check(gradient(lambda x: x**-0.25)(tw.array([2**-14], "float16")), np.float16([-(2**15.5)]))
    check(gradient(lambda x: 2048 % x / 1024)(tw.array([2**-6], "float16")), np.float16([-128]))
