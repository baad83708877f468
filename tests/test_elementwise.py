import operator
from functools import partial

import numpy as np
import pytest
from helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    INTEGERS,
    NAN,
    ONE_OF_EACH_SIZE,
    SIGNED,
    check,
    dtype_name,
    edge_values,
    numpy_dtype,
    on_host,
    rounded,
    sample,
    scipy_call,
    strided_views,
    widened,
)

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("backend")

NUMBERS = INTEGERS + FLOATS
BINARY = {
    **dict.fromkeys(["add", "multiply", "maximum", "minimum", "logical_and", "logical_or", "logical_xor"], GPU_DTYPES),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], GPU_DTYPES),
    **dict.fromkeys(["subtract", "floor_divide", "mod"], NUMBERS),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], ("bool", *INTEGERS)),
    **dict.fromkeys(["left_shift", "right_shift"], INTEGERS),
    "divide": FLOATS,
}
UNARY = {
    **dict.fromkeys(["abs", "logical_not", "isnan"], GPU_DTYPES),
    **dict.fromkeys(["negative", "positive"], NUMBERS),
    "bitwise_invert": ["bool", *INTEGERS],
}
SMOOTH = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": partial(scipy_call, "special.expit"),
}


def rows(table):
    return [(name, dtype) for name, dtypes in table.items() for dtype in dtypes]


def reference(function, *arrays):
    """NumPy's answer. It has no bfloat16 of its own, so that is computed in float32 and rounded."""
    with np.errstate(all="ignore"):
        if dtype_name(arrays[0]) != "bfloat16":
            return function(*arrays)
        result = function(*(rounded(array, "float32") for array in arrays))
        return result if result.dtype == bool else rounded(result, "bfloat16")


def all_pairs(dtype):
    a, b = np.meshgrid(edge_values(dtype), edge_values(dtype))
    return np.concatenate([a.ravel(), sample(301, dtype)]), np.concatenate([b.ravel(), sample(301, dtype, seed=1)])


def assert_same_zero_signs(got, want):
    got, want = widened(got), widened(want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(("name", "dtype"), rows(BINARY))
def test_binary(name, dtype):
    a, b = all_pairs(dtype)
    answer = on_host(reference) if dtype in INTEGERS else reference  # in WebAssembly NumPy's 64-bit shifts are wrong
    got, want = getattr(tw, name)(tw.array(a), tw.array(b)), answer(getattr(np, name), a, b)
    check(got, want, rtol=3 * EPSILON["float32"] if name == "divide" else 0)  # WGSL's division is within 2.5 ULP
    if name not in ("maximum", "minimum"):  # NumPy's choice between 0.0 and -0.0 depends on the processor
        assert_same_zero_signs(got, want)


@pytest.mark.parametrize(("name", "dtype"), rows(UNARY))
def test_unary(name, dtype):
    x = all_pairs(dtype)[0]
    got, want = getattr(tw, name)(tw.array(x)), reference(getattr(np, "invert" if "invert" in name else name), x)
    check(got, want)
    assert_same_zero_signs(got, want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions(name, dtype):
    x = all_pairs(dtype)[0]
    got, want = getattr(tw, name)(tw.array(x)), rounded(reference(SMOOTH[name], widened(x)), dtype)
    check(got, want, rtol=4 * EPSILON["float32"] if dtype == "float32" else EPSILON[dtype])
    assert_same_zero_signs(got, want)


def worst_ulps(got, exact):
    """Over the results that are normal floats. The others must be right too, but subnormals may flush."""
    got, want, tiny = got.numpy(), rounded(exact, "float32"), np.finfo(np.float32).tiny
    normal = np.isfinite(want) & (np.abs(want) >= tiny)
    np.testing.assert_allclose(got[~normal], want[~normal], rtol=0, atol=tiny)
    return np.max(np.abs(got[normal] - exact[normal]) / np.spacing(np.abs(want[normal])))


@pytest.mark.parametrize("name", SMOOTH)
def test_within_four_ulps(name):
    anywhere = sample(20_000, "uint32").view(np.float32)
    anywhere = anywhere[np.abs(anywhere) >= np.finfo(np.float32).tiny]
    spans = [np.linspace(-104, 89, 20_000), np.linspace(-1.5, 1.5, 20_000), 1 + np.arange(-999, 999) * 2.0**-23]
    x = np.concatenate([anywhere, *spans]).astype(np.float32)
    assert worst_ulps(getattr(tw, name)(x), reference(SMOOTH[name], widened(x))) <= 4


def test_power_is_within_four_ulps():
    rng = np.random.default_rng(0)
    a = np.exp(rng.standard_normal(30_000) * 10.0 ** rng.uniform(-5, 1.2, 30_000)).astype(np.float32)
    b = (rng.uniform(-100, 100, 30_000) / np.maximum(np.abs(np.log(a)), 1e-7)).astype(np.float32)
    assert worst_ulps(tw.power(a, b), reference(np.power, widened(a), widened(b))) <= 4


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_special_values(dtype):
    a, b = all_pairs(dtype)
    got, want = tw.power(tw.array(a), tw.array(b)), rounded(reference(np.power, widened(a), widened(b)), dtype)
    check(got, want, rtol=EPSILON[dtype])
    assert_same_zero_signs(got, want)


def test_whole_powers_are_exact():
    cases = [(a, b) for a in range(-300, 300) for b in range(25) if abs(a) ** b <= 2**24]
    cases += [(2, n) for n in range(-126, 128)]
    a, b = np.array(cases, np.float32).T
    check(tw.power(a, b), np.array([float(a) ** b for a, b in cases], np.float32))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_power_wraps(dtype):
    a, b = all_pairs(dtype)
    check(tw.power(a[b >= 0], tw.array(b[b >= 0])), np.power(a[b >= 0], b[b >= 0]))


@pytest.mark.parametrize("dtype", SIGNED)
def test_negative_integer_power_in_a_tensor_truncates(dtype):
    assert tw.power(tw.array([1, -1, -1, 2, 0], dtype), tw.array([-3, -3, -2, -1, -1], dtype)).tolist() == [
        1,
        -1,
        1,
        0,
        0,
    ]


def test_remainder_is_exact_for_huge_quotients():
    a, b = (sample(5000, "uint32", seed).view(np.float32) for seed in (0, 1))
    usable = (np.abs(b) > 1e-25) & (np.abs(a) > 1e-25)
    check(tw.mod(a[usable], b[usable]), reference(np.mod, a[usable], b[usable]))


def test_values_that_compilers_fold():
    values = np.array([0, 1, INF, -INF, NAN], np.float32)
    for formula in (lambda x: x != x, lambda x: x == x, lambda x: x * 0, lambda x: x - x, lambda x: x / x):
        check(formula(tw.array(values)), reference(formula, values))


@pytest.mark.parametrize("scalar", [INF, -INF, NAN, 1e300])
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "minimum", "less"])
def test_non_finite_scalars(name, scalar):
    x = np.array([-2, 0, 3, NAN], np.float32)
    check(getattr(tw, name)(tw.array(x), scalar), reference(getattr(np, name), x, rounded(scalar, "float32")))


@pytest.mark.parametrize("target", GPU_DTYPES)
@pytest.mark.parametrize("source", GPU_DTYPES)
def test_cast(source, target):
    x = all_pairs(source)[0]
    if source in FLOATS and target in INTEGERS:  # NumPy leaves the rest undefined
        x = x[(widened(x) > np.iinfo(target).min - 1) & (widened(x) < np.iinfo(target).max + 1)]
    check(tw.array(x).astype(target), rounded(rounded(x, "float32") if source == "bfloat16" else x, target))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_converts_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    floats = rounded(halves, "float32")
    check(tw.array(halves).astype("float32"), floats)
    ordered = np.sort(widened(floats[np.isfinite(floats)]))
    ties = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, INF), np.nextafter(ties, -INF), np.float32([65520, 3.4e38, NAN])])
    check(tw.array(x).astype(dtype), rounded(x, dtype))


def test_large_floats_to_wide_integers():
    x = np.float32([2.0**31, 2.0**32 - 256, 2.0**40 + 2**20, 2.0**62, 0.99])
    check(tw.astype(x, "int64"), x.astype(np.int64))
    check(tw.astype(-x, "int64"), (-x).astype(np.int64))
    check(tw.astype(x * 2, "uint64"), (x * 2).astype(np.uint64))
    check(tw.astype(x[:2], "uint32"), x[:2].astype(np.uint32))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(
    "shapes",
    [((), ()), ((), (5,)), ((3, 3), (3, 1)), ((37, 53), (53,)), ((2, 1, 5, 1, 3), (4, 1, 6, 1)), ((0, 3), (1, 3))],
)
def test_broadcasting(shapes, dtype):
    a, b = sample(shapes[0], dtype), sample(shapes[1], dtype, seed=1)
    check(tw.array(a) * tw.array(b), reference(np.multiply, a, b))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_strided_operands(dtype):
    for x, array in strided_views(sample((5, 31, 18), dtype)):
        other = sample(array.shape, dtype, seed=1)
        check(x + other, array + other)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 4095, 4097, 2**18 + 3])
def test_sizes_around_quads_and_spans(size):
    x = sample(size, "int8")
    check(tw.array(x) + 1, x + 1)


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_where(dtype):
    condition, a, b = sample((7, 1), "bool"), sample((1, 6), dtype), sample(1, dtype, seed=1)
    check(tw.where(condition, tw.array(a), tw.array(b)), np.where(condition, a, b))


def test_where_takes_any_condition_and_hides_nan():
    check(tw.where(tw.array([0.0, NAN, -1.0]), 1.0, NAN), np.float32([NAN, 1, 1]))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift", "matmul"]
)
def test_operators(name):
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    a, b = np.int32([[9, 5], [3, 7]]), np.int32([[2, 3], [1, 4]])
    want, x = plain(a, b), tw.array(a)
    check(plain(x, tw.array(b)), want)
    check(plain(a, tw.array(b)), want)
    check(plain(a.tolist(), tw.array(b)), want)
    assert in_place(x, b) is x
    check(x, want)


def test_other_operators():
    x = tw.array([1, -2])
    assert [(-x).tolist(), (+x).tolist(), abs(x).tolist(), (~x).tolist()] == [[-1, 2], [1, -2], [1, 2], [-2, 1]]
    assert [(x / 2).tolist(), (4 / x).tolist(), (np.float32(2) * x).tolist()] == [[0.5, -1], [4, -2], [2, -4]]
    assert (x == None) is False  # noqa: E711
    assert (x != "text") is True


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
def test_integers_compare_exactly_without_a_common_dtype(compare):
    signed, unsigned, small = edge_values("int64")[:, None], edge_values("uint64"), edge_values("uint8")
    check(compare(tw.array(signed), tw.array(unsigned)), compare(signed, unsigned))
    check(compare(tw.array(unsigned), signed), compare(unsigned, signed))
    for number in (-1, 256, 2**70):
        check(compare(tw.array(small), number), compare(small, number))
        check(compare(number, tw.array(small)), compare(number, small))


def test_out():
    out = tw.zeros(3, "float16")
    assert tw.exp(tw.zeros(3), out=out) is out
    check(out, np.ones(3, np.float16))
    tw.add(out[:2], 1, out=out[1:])
    check(out, np.float16([1, 2, 2]))
    mask = tw.array([True, False])
    check(tw.equal(mask, False, out=mask), [False, True])
