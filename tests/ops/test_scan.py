import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    NAN,
    check,
    check_mistake,
    in_software_class,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

pytestmark = pytest.mark.usefixtures("backend")

ZEROS = np.float32([[2, 0, 3, 4, 5], [0, 2, 0, 3, 1], [1, 2, 3, -4, 0]])

GRADIENTS = {
    "cumprod at zeros": (lambda xp, x: xp.cumprod(x, 1), ZEROS),
    "cumprod down columns": (lambda xp, x: xp.cumprod(x, 0), ZEROS),
    "cumprod of many": (lambda xp, x: xp.cumprod(x), 1 + sample(77) / 20),
    "cumprod of complex": (lambda xp, x: xp.cumprod(x), sample(6, "complex64")),
    "cumprod of nothing": (lambda xp, x: xp.cumprod(x, 1), ZEROS[:, :0]),
    "cumulative_prod": (lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True), ZEROS),
}


def wrapping(dtype):
    """The argument that lets totals wrap around, where they would else raise."""
    return [] if dtype in ("bool", "int64", "uint64") else [dtype]


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_dtypes(dtype, axis):
    x = sample((70, 67), dtype)
    if dtype in FLOATS:
        sizes = abs(widened(x))
        check(tw.cumsum(rounded(sizes, dtype), axis), rounded(np.cumsum(sizes, axis), dtype), max(EPSILON[dtype], 1e-5))
    else:
        check(tw.cumsum(x, axis, *wrapping(dtype)), np.cumsum(x, axis, "int32" if dtype == "bool" else dtype))


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1,), (64,), (65,), (4097,), (300_001,), (100_001, 2)])
def test_lengths(shape):
    x = sample(shape, "int32")
    check(tw.cumsum(x, 0, "int32"), np.cumsum(x, 0, np.int32))


@with_tiny_limits
@pytest.mark.parametrize("shape", [(300, 8), (5, 2052), (3, 20_001), (2, 1100, 37), (2, 600, 3)])
def test_lines_that_fill_their_workgroups_unevenly(shape):
    x = sample(shape, "int32")
    check(tw.cumsum(x, 1, "int32"), np.cumsum(x, 1, np.int32))


@with_tiny_limits
@in_software_class
def test_a_long_complex_product_keeps_its_carry():
    x = np.full(5000, 1j, np.complex64)
    x[0] = 2
    check(tw.cumprod(x), np.cumprod(x))


@in_software_class
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_strided(axis):
    for x, array in strided_views(sample((3, 66, 20), "int16")):
        check(x.cumsum(axis, "int16"), array.cumsum(axis, np.int16))


def test_non_finite_values_reach_only_later_elements():
    x = np.ones(300, np.float32)
    x[[100, 200]] = INF, -INF
    check(tw.cumsum(x), np.float32([*range(1, 101), *[INF] * 100, *[NAN] * 100]))


def test_a_complex_product_starts_from_its_first_element():
    got = tw.cumprod(np.complex64([[INF, 2], [2, INF]]), 1)
    check(got.view("float32"), np.float32([[INF, 0, INF, NAN], [2, 0, INF, NAN]]))


def test_integers_wrap_around_only_where_out_does():
    check(tw.cumsum(np.int8([100, 100]), out=tw.zeros(2, "uint8")), np.uint8([100, 200]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_negative_zeros_stay_negative_until_a_positive_one(dtype):
    x = rounded([-0.0] * 5000 + [0.0, -0.0], dtype)
    assert np.array_equal(np.signbit(widened(tw.cumsum(x))), np.signbit(np.cumsum(widened(x))))


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_cumprod(dtype, axis):
    x = sample((70, 3), dtype)
    if dtype in (*FLOATS, "complex64"):
        x = rounded(np.sign(widened(x)) + widened(x) / 100, dtype)
        check(tw.cumprod(x, axis), rounded(np.cumprod(widened(x), axis), dtype), max(EPSILON.get(dtype, 0), 1e-5))
    else:
        x = x if dtype == "bool" else x | 1
        check(tw.cumprod(x, axis, *wrapping(dtype)), np.cumprod(x, axis, "int32" if dtype == "bool" else dtype))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(5000),
        [1e30, 1e30, 1e-30, 0],
        [-1, 0, 2, INF, 1],
        [1e-36, *[1] * 63, 1e30, 1e30, *[1] * 99],
        [-1] * 100_003,
    ],
)
def test_a_product_overflows_only_where_numpys_does(values):
    x = np.float32(values)
    with np.errstate(all="ignore"):
        want = np.cumprod(x)
    check(tw.cumprod(x), want, 1e-6)


@pytest.mark.parametrize("shape", [(3, 70), (3, 1), (3, 0)])
@pytest.mark.parametrize(("name", "identity"), [("cumsum", 0), ("cumprod", 1)])
def test_exclusive_and_reverse(name, identity, shape):
    x, step = sample(shape, "int32") | 1, {False: 1, True: -1}
    for reverse in (False, True):
        totals = getattr(np, name)(np.insert(x[:, :: step[reverse]], 0, identity, 1), 1, np.int32)
        check(getattr(tw, name)(x, 1, "int32", reverse=reverse), totals[:, 1:][:, :: step[reverse]])
        check(getattr(tw, name)(x, 1, "int32", exclusive=True, reverse=reverse), totals[:, :-1][:, :: step[reverse]])


@pytest.mark.parametrize(("dtype", "result"), [("bool", "int32"), ("uint8", "uint32"), ("int64", "int64")])
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_the_standards_forms(name, dtype, result):
    for x, axis in [(sample((4, 3), dtype), 0), (sample((), dtype), None), (sample(0, dtype), None)]:
        want = getattr(np, name)(x, axis=axis, dtype=result, include_initial=True)
        check(getattr(tw, name)(x, axis=axis, include_initial=True), want)
    check_mistake(getattr(tw, name), ValueError, rf"{name}: x \(shape \(2, 3\)\)")


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name)


def test_second_derivatives_at_zeros():
    tw.testing.check_grads(lambda x: tw.cumprod(x, 1, exclusive=True, reverse=True) + tw.cumprod(x, 0), [ZEROS])
