import operator
from functools import partial

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    INTEGERS,
    NAN,
    ONE_OF_EACH_SIZE,
    SIGNED,
    check,
    check_mistake,
    dtype_name,
    edge_values,
    in_software_class,
    numpy_dtype,
    on_host,
    rounded,
    sample,
    scipy_call,
    strided_views,
    widened,
    with_tiny_limits,
)

pytestmark = pytest.mark.usefixtures("backend")

NUMBERS = INTEGERS + FLOATS
BINARY = {
    **dict.fromkeys(["add", "multiply", "maximum", "minimum", "logical_and", "logical_or", "logical_xor"], GPU_DTYPES),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], GPU_DTYPES),
    **dict.fromkeys(["subtract", "floor_divide", "mod", "fmod"], NUMBERS),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], ("bool", *INTEGERS)),
    **dict.fromkeys(["left_shift", "right_shift", "gcd", "lcm"], INTEGERS),
    **dict.fromkeys(["divide", "copysign", "heaviside"], FLOATS),
}
UNARY = {
    **dict.fromkeys(["abs", "logical_not", "isnan", "isinf", "isfinite", "isposinf", "isneginf"], GPU_DTYPES),
    **dict.fromkeys(["isreal", "signbit", "floor", "ceil", "trunc"], GPU_DTYPES),
    **dict.fromkeys(["negative", "positive", "sign", "square", "round"], NUMBERS),
    "rint": FLOATS,
    "bitwise_invert": ["bool", *INTEGERS],
}
_IN_NUMPY = """arccos arccosh arcsin arcsinh arctan arctanh cbrt cos cosh deg2rad exp exp2 expm1 log log10 log1p log2
    rad2deg reciprocal sin sinh sqrt tan tanh angle arctan2 hypot logaddexp logaddexp2"""
SMOOTH = {name: getattr(np, name) for name in _IN_NUMPY.split()} | {
    "erf": partial(scipy_call, "special.erf"),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sec": lambda x: 1 / np.cos(x),
    "sigmoid": partial(scipy_call, "special.expit"),
    "sinc": lambda x: np.where(np.isfinite(x) & (x == np.rint(x)), x == 0, np.sinc(x)),
    "divide_no_nan": lambda a, b: np.where(b == 0, 0, a / b),
    "squared_difference": lambda a, b: (a - b) ** 2,
}
OF_TWO = {*BINARY, "arctan2", "hypot", "logaddexp", "logaddexp2", "divide_no_nan", "squared_difference"}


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
    check(got, want)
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
    arrays = all_pairs(dtype)[: 1 + (name in OF_TWO)]
    got = getattr(tw, name)(*map(tw.array, arrays))
    want = rounded(reference(SMOOTH[name], *map(widened, arrays)), dtype)
    check(got, want, rtol=4 * EPSILON["float32"] if dtype == "float32" else EPSILON[dtype])
    assert_same_zero_signs(got, want)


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
def test_a_negative_integer_power_in_a_tensor_is_refused(dtype):
    with pytest.raises(ValueError, match="power: integers have no negative powers, but b holds -3"):
        tw.power(tw.array([1, 2], dtype), tw.array([0, -3], dtype)).numpy()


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


@with_tiny_limits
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


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(
    "shapes",
    [((), ()), ((), (5,)), ((3, 3), (3, 1)), ((37, 53), (53,)), ((2, 1, 5, 1, 3), (4, 1, 6, 1)), ((0, 3), (1, 3))],
)
def test_broadcasting(shapes, dtype):
    a, b = sample(shapes[0], dtype), sample(shapes[1], dtype, seed=1)
    check(tw.array(a) * tw.array(b), reference(np.multiply, a, b))


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_strided_operands(dtype):
    for x, array in strided_views(sample((5, 31, 18), dtype)):
        other = sample(array.shape, dtype, seed=1)
        check(x + other, array + other)


@with_tiny_limits
@in_software_class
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


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_integers_compare_exactly_without_a_common_dtype(name):
    ours, numpys = getattr(tw, name), getattr(np, name)
    signed, unsigned, small = edge_values("int64")[:, None], edge_values("uint64"), edge_values("uint8")
    check(ours(tw.array(signed), tw.array(unsigned)), numpys(signed, unsigned))
    check(ours(tw.array(unsigned), signed), numpys(unsigned, signed))
    for number in (-1, 256, 2**70):
        check(ours(tw.array(small), number), numpys(small, number))
        check(ours(number, tw.array(small)), numpys(number, small))
    large = np.int32([2, 3, -3, 10**9, 10**9 + 1, 2**31 - 1])
    for number in (1e9, 1e9 + 0.5, np.float64(2 + 1e-9), -2.5, 2.0**31, -1e300, INF, NAN):
        check(ours(tw.array(large), number), numpys(large, number))
        check(ours(number, tw.array(large)), numpys(number, large))


def test_out():
    out = tw.zeros(3, "float16")
    assert tw.exp(tw.zeros(3), out=out) is out
    check(out, np.ones(3, np.float16))
    tw.add(out[:2], 1, out=out[1:])
    check(out, np.float16([1, 2, 2]))
    tw.add(1, 2, out=out)
    out[0] += 1
    check(out, np.float16([4, 3, 3]))
    mask = tw.array([True, False])
    check(tw.equal(mask, False, out=mask), [False, True])


@pytest.mark.parametrize("name", sorted({*BINARY, *UNARY, *SMOOTH}))
def test_out_and_odd_shapes_and_meta(name):
    function, dtype = getattr(tw, name), "float32" if name in SMOOTH else (BINARY | UNARY)[name][-1]
    count = 1 + (name in OF_TWO)
    x = tw.array([[1, 2, 3]], dtype)
    want = function(*[x] * count)
    out = tw.zeros_like(want)
    assert function(*[x] * count, out=out) is out
    check(out, want.numpy())
    check(function(*[x[0, 0]] * count), want.numpy()[0, 0])
    check(function(*[x[:0]] * count), want.numpy()[:0])
    traced = function(*[tw.zeros(x.shape, dtype, device="meta")] * count)
    assert (traced.shape, traced.dtype) == (want.shape, want.dtype)


@pytest.mark.parametrize("name", sorted(SMOOTH.keys() - {"squared_difference"}))
def test_integers_and_bools_give_the_default_float(name):
    for dtype in ("bool", "int64"):
        assert getattr(tw, name)(*[tw.ones(2, dtype)] * (1 + (name in OF_TWO))).dtype == "float32"


def test_aliases_and_numpys_ufuncs():
    assert (tw.acos, tw.atan2, tw.pow, tw.around, tw.invert) == (
        tw.arccos,
        tw.arctan2,
        tw.power,
        tw.round,
        tw.bitwise_not,
    )
    x = tw.array([0.5, 2.0])
    for ufunc in (np.arcsinh, np.rint, np.square, np.conjugate, np.signbit, np.absolute):
        check(ufunc(x), ufunc(x.numpy()), rtol=1e-6)
    check(np.hypot(x, x), np.hypot(x.numpy(), x.numpy()), rtol=1e-6)


def test_exact_points():
    n, tens, roots = np.arange(-126, 128, dtype=np.float32), np.arange(11), np.arange(-255, 256, dtype=np.float32)
    check(tw.exp2(n), np.float32(2.0 ** widened(n)))
    check(tw.log2(np.float32(2.0 ** widened(n))), n)
    check(tw.log10(np.float32(10.0**tens)), np.float32(tens))
    check(tw.cbrt(roots**3), roots)
    check(tw.sqrt(roots**2), np.abs(roots))
    check(tw.hypot(3 * roots, 4 * roots), 5 * np.abs(roots))
    check(tw.sinc(roots * 12345), np.float32(roots == 0))
    check(tw.logaddexp2(n, n), n + 1)


@in_software_class
@pytest.mark.parametrize(("dtype", "bits"), [("uint32", 32), ("uint64", 64)])
def test_the_longest_loops_in_the_longest_spans(dtype, bits):
    ones, fibonacci = np.iinfo(dtype).max, [1, 2]
    while sum(fibonacci[-2:]) <= ones:
        fibonacci.append(sum(fibonacci[-2:]))
    a = np.resize(np.array([ones, fibonacci[-1], 2 ** (bits - 1) + 1, ones], dtype), 2**18)
    b = np.resize(np.array([1, fibonacci[-2], 3, ones - 2], dtype), 2**18)
    check(tw.gcd(a, b), np.gcd(a, b))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter(dtype):
    unsigned = "uint32" if dtype == "float32" else "uint16"
    a, b = all_pairs(dtype)
    if dtype == "bfloat16":
        want = bfloat16_neighbours(a.view(unsigned), b.view(unsigned))
    else:  # NumPy's float16 loop gives the first of two zeros, where C gives the second
        want = np.where(a == b, b, reference(np.nextafter, a, b)).view(unsigned)
    got, ordered = tw.nextafter(tw.array(a), tw.array(b)), ~np.isnan(widened(a)) & ~np.isnan(widened(b))
    check(tw.isnan(got), ~ordered)
    np.testing.assert_array_equal(rounded(got, dtype).view(unsigned)[ordered], want[ordered])


@on_host
def bfloat16_neighbours(a, b):
    a, b = a.view(numpy_dtype("bfloat16")), b.view(numpy_dtype("bfloat16"))
    with np.errstate(all="ignore"):
        return np.where(a == b, b, np.nextafter(a, b)).view(np.uint16)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ldexp(dtype):
    x, exponents = edge_values(dtype)[:, None], np.int32([0, 1, -3, 20, -20, 127, 137, 300, -300, 2**31 - 1, -(2**31)])
    got, want = tw.ldexp(tw.array(x), exponents), rounded(reference(np.ldexp, widened(x), exponents), dtype)
    check(got, want)
    assert_same_zero_signs(got, want)
    check(tw.ldexp(tw.array([3], "int8"), tw.array([2**40], "uint64")), np.float32([INF]))


@pytest.mark.parametrize("decimals", [1, 3, -1, -2])
def test_round_floats(decimals):
    x = np.concatenate([edge_values("float32"), sample(500) * 300, np.arange(-400, 400, dtype=np.float32) / 40])
    got, want = tw.round(x, decimals), np.round(x, decimals)
    check(got, want)
    assert_same_zero_signs(got, want)


def test_round_does_not_overflow():
    x = np.float32([3e38, -1.5, INF])
    check(tw.round(x, 2), x)
    check(tw.round(x, 400), x)
    check(tw.round(x, -400), np.float32([0, 0, INF]))
    check(tw.round(np.float16([1000.5]), 2), np.float16([1000.5]))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_round_integers(dtype):
    x = np.concatenate([edge_values(dtype), np.array([5, 15, 25, 50, 125], dtype)])
    for decimals in (2, -1, -2, -5, -18, -30):
        want = [round(each, decimals) % 2**64 for each in x.tolist()]
        check(tw.round(x, decimals), np.array(want, np.uint64).astype(dtype))


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_clip(dtype):
    edges = edge_values(dtype)
    x, low, high = edges[:, None, None], edges[:, None], edges
    check(tw.clip(*map(tw.array, (x, low, high))), reference(np.clip, x, low, high))
    check(tw.clip(tw.array(x), min=tw.array(low)), reference(np.maximum, x, low))
    check(tw.clip(tw.array(x), a_max=tw.array(high)), reference(np.minimum, x, high))
    check(tw.clip(tw.array(x)), x)


def test_clip_with_python_bounds():
    x = tw.array([0, 7, 255], "uint8")
    check(tw.clip(x, -1, 300), np.uint8([0, 7, 255]))
    check(tw.clip(x, 0.5, 8), np.float32([0.5, 7, 8]))
    check(tw.clip(5, x, 9), np.uint8([5, 7, 9]))
    check(tw.clip(x, 1, 9, out=x), np.uint8([1, 7, 9]))


@pytest.mark.parametrize("dtype", GPU_DTYPES)
@pytest.mark.parametrize("options", [{}, {"rtol": 0.3, "atol": 0.01, "equal_nan": True}])
def test_isclose(dtype, options):
    a, b = (each.ravel() for each in np.meshgrid(*[edge_values(dtype)] * 2))
    check(
        tw.isclose(tw.array(a), tw.array(b), **options),
        reference(partial(np.isclose, **options), *map(widened, (a, b))),
    )


def test_isclose_tells_large_integers_apart_and_takes_tensors_as_tolerances():
    check(tw.isclose(tw.array([2**60, 2**60 + 1], "int64"), 2**60, 0, 0), [True, False])
    check(tw.isclose(tw.array([1, 255], "uint8"), -1, atol=2), [True, False])
    check(tw.isclose(1.0, 1.5, atol=tw.array([0.1, 1])), [False, True])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32"])
def test_nan_to_num(dtype):
    array = edge_values(dtype)
    x = tw.array(array)
    check(tw.nan_to_num(x), np.nan_to_num(array))
    assert tw.nan_to_num(x, False, 1, 2, neginf=-3.5) is x
    check(x, np.nan_to_num(array, True, 1, 2, -3.5))


def test_nan_to_num_knows_the_largest_bfloat16():
    assert tw.nan_to_num(tw.array([-INF], "bfloat16")).item() == -255 * 2.0**120


def test_select_and_where_alone():
    x, y = sample((4, 1)), sample(5, seed=1)
    conditions = [x > 0.2, y > 0, x < y]
    check(tw.select(conditions, [tw.array(x), y, 7], -1), np.select(conditions, [x, y, 7], -1).astype(np.float32))
    for got, want in zip(tw.where(tw.array(x < y)), np.where(x < y), strict=True):
        check(got, want.astype(np.int32))


def test_add_n_rounds_once_and_copies():
    check(tw.add_n([tw.array(2048, "float16"), 1, [True, False], 1.0, 1]), np.float16([2052, 2052]))
    x = tw.array([1, 2])
    assert tw.add_n([x]) is not x


MISTAKES = [
    (lambda x: tw.where(x, 1), ValueError, "where: a and b go together, but only a"),
    (lambda x: tw.select([x > 0], [1, 2]), ValueError, "select: .* 1 and 2"),
    (lambda x: tw.select([], []), ValueError, "select: condlist must hold"),
    (lambda x: tw.select([x], [1]), TypeError, r"select: condlist\[0\] must be bool"),
    (lambda x: tw.add_n(3), TypeError, "add_n: inputs must be a sequence"),
    (lambda x: tw.add_n([x, x.T]), ValueError, r"add_n: inputs\[0\] .*\(3, 2\)"),
    (lambda x: tw.clip(x, 0, 1, a_min=0), ValueError, "clip: min and max are other names"),
    (lambda x: tw.clip(x, x.T), ValueError, "clip: x .* and min"),
    (lambda x: tw.gcd(x, 2), TypeError, "gcd: .*float32"),
    (lambda x: tw.lcm(True, False), TypeError, "lcm: .*bool"),
    (lambda x: tw.ldexp(x, 0.5), TypeError, "ldexp: exponent .*float32"),
    (lambda x: tw.round(x, 0.5), TypeError, "round: decimals"),
    (lambda x: tw.sign(x > 0), TypeError, "sign: .*bool"),
    (lambda x: tw.nan_to_num(x, nan=[1, 2]), ValueError, "nan_to_num: nan"),
    *[
        (lambda x, name=name: getattr(tw, name)(*[x * 1j] * (1 + (name in OF_TWO))), TypeError, f"{name}: .*complex64")
        for name in [
            "floor",
            "cbrt",
            "erf",
            "signbit",
            "isposinf",
            "deg2rad",
            "hypot",
            "fmod",
            "heaviside",
            "logaddexp",
        ]
    ],
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arccosh_is_nan_below_one(cpu, dtype):
    x = tw.array(-np.geomspace(1e-3, 1e30, 2000), dtype)
    assert tw.isnan(tw.arccosh(x)).all()
