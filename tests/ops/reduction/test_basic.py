import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    NAN,
    check,
    dtype_name,
    edge_values,
    in_software_class,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

pytestmark = [pytest.mark.usefixtures("backend"), in_software_class]

NAMES = ["sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all"]
SUMS_TO = {"bool": "int32", "int8": "int32", "int16": "int32", "uint8": "uint32", "uint16": "uint32"}


def agree(name, x, array, **options):
    """Integer results must be NumPy's exactly, and floats close to its float64 result."""
    dtype = dtype_name(array)
    result_dtype = {
        "mean": dtype if dtype in FLOATS else "float32",
        **dict.fromkeys(["sum", "prod"], SUMS_TO.get(dtype, dtype)),
        **dict.fromkeys(["argmax", "argmin"], "int32"),
        **dict.fromkeys(["any", "all"], "bool"),
    }.get(name, dtype)
    with np.errstate(all="ignore"):
        want = rounded(getattr(np, name)(widened(array), **options), result_dtype)
        may_wrap = name in ("sum", "prod") and result_dtype in ("int32", "uint32")
        if may_wrap and (getattr(np, name)(rounded(array, "float64"), **options) != want).any():
            options["dtype"] = result_dtype  # without which it raises
    got = getattr(tw, name)(x, **options)
    if result_dtype not in FLOATS or name in ("max", "min"):
        check(got, want)
    elif name == "prod":
        check(got, want, rtol=max(EPSILON[result_dtype], 1e-5))
    else:
        terms = np.nan_to_num(np.abs(rounded(array, "float64")), posinf=0)
        check(got, want, EPSILON[result_dtype], 1e-6 * np.max(getattr(np, name)(terms, **options), initial=0))


def data(name, shape, dtype="float32"):
    array = sample(shape, dtype)
    if name == "prod" and dtype != "bool":  # keep products away from zero
        return rounded(1 + widened(array) / 50, dtype) if dtype in FLOATS else array | 1
    if name in ("any", "all"):
        return np.where((sample(shape, seed=1) > 2.5) == (name == "any"), array, np.zeros_like(array))
    return array


@pytest.mark.parametrize("dtype", GPU_DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_dtypes(name, dtype):
    array = data(name, (5, 301), dtype)
    for axis in (0, 1):
        agree(name, tw.array(array), array, axis=axis)


@pytest.mark.parametrize("axis", [None, 0, -1, 2, (0, 2), (3, 1), (1, 2), (), (0, 1, 2, 3)])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "all"])
def test_axes(name, axis):
    array = data(name, (3, 7, 5, 11))
    for keepdims in (False, True):
        agree(name, tw.array(array), array, axis=axis, keepdims=keepdims)


@with_tiny_limits
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["sum", "argmin"])
def test_strided(name, axis):
    for x, array in strided_views(sample((33, 270))):
        agree(name, x, array, axis=axis, keepdims=True)


@with_tiny_limits
@pytest.mark.parametrize("shape", [(100_003,), (2, 100_003), (100_003, 2)])
@pytest.mark.parametrize("name", ["sum", "max", "argmax"])
def test_axes_longer_than_a_shader_loop(name, shape):
    array = np.abs(sample(shape)) if name != "sum" else sample(shape, "int32")
    agree(name, tw.array(array), array, axis=int(np.argmax(shape)))


def test_long_float_sums_do_not_drift():
    check(tw.sum(tw.full(1_000_000, 0.1)), np.float32(1e6 * float(np.float32(0.1))), rtol=1e-6)
    check(tw.sum(tw.ones((5000, 2), "float16"), axis=0), np.float16([5000, 5000]))
    check(tw.mean(tw.full(1000, 60_000, "float16")), np.float16(60_000))


@with_tiny_limits
@pytest.mark.parametrize("name", NAMES)
def test_nan_infinity_and_ties(name):
    array = np.ones((7, 600), np.float32)
    array[0, [300, 500]] = NAN
    array[1], array[2] = -INF, INF
    array[3, [1, 599]] = INF, -INF
    array[4, [299, 598]], array[4, [257, 580]] = 2, 0.5
    array[5, [0, 599]] = INF, NAN
    agree(name, tw.array(array), array, axis=1)


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_elements_equal_to_the_identity(name, dtype):
    array = np.repeat(edge_values(dtype)[:, None], 3, axis=1)
    agree(name, tw.array(array), array, axis=1)


@pytest.mark.parametrize("name", NAMES)
def test_empty_and_zero_dimensional(name):
    agree(name, tw.array(2.5), np.array(2.5, np.float32))
    agree(name, tw.zeros((0, 3)), np.zeros((0, 3), np.float32), axis=1)


@pytest.mark.parametrize(("name", "want"), {"sum": 0, "prod": 1, "mean": NAN, "any": False, "all": True}.items())
def test_over_an_empty_axis(name, want):
    check(getattr(tw, name)(tw.zeros((0, 2)), axis=0), np.full(2, want, bool if isinstance(want, bool) else "float32"))


def test_dtype_argument():
    check(tw.sum(tw.full(3, 2**30), dtype="int64"), np.int64(3 * 2**30))
    check(tw.sum(tw.array([100, 100]), dtype="int8"), np.int8(-56))
    check(tw.sum(tw.array([0.9, 1.9]), dtype="int32"), np.int32(1))
    check(tw.sum(tw.array([-1, -2], "int8"), dtype="int64"), np.int64(-3))
    check(tw.mean(tw.array([2**24 + 1, 2**24 + 1]), dtype="int32"), np.int32(2**24 + 1))
    check(tw.mean(tw.array([-1, -2]), dtype="int32"), np.mean([-1, -2], dtype=np.int32))


@pytest.mark.parametrize("name", NAMES)
def test_numpy_finds_the_methods(name):
    array = np.int32([[1, 0], [4, 3]])
    np.testing.assert_array_equal(getattr(np, name)(tw.array(array), axis=1), getattr(np, name)(array, axis=1))


def test_a_zero_factor_outweighs_an_overflow_among_the_later_ones():
    check(tw.prod(tw.arange(5000.0)), np.float32(0))
    check(tw.prod(tw.array([[2.0, -0.5] * 300, [1e30] * 600, [1e-30] * 600]), 1), np.float32([1, INF, 0]))
