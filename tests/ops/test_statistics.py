"""Statistics, the reductions that skip NaN, and calculus: composites, each a row that runs on NumPy too."""

import warnings

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import ALL_GPU_DTYPES, EPSILON, INF, NAN, check, check_mistake, rounded, sample, scipy_call

X, Z, CUBE = sample((4, 9)), sample((4, 9), "complex64"), sample((3, 4, 5), seed=1)
WEIGHTS, MASK = abs(sample((4, 9), seed=2)), sample((4, 9), "bool", seed=3)
POINTS = np.cumsum(WEIGHTS[0] + 0.2, dtype=np.float32)
HOLES = np.where(MASK, X, np.float32(NAN))
LATE = np.int32([[1, 3, 4, 9], [7, 0, 2, 2]]) + 2**30
ODD = np.float32(
    [
        [NAN, NAN, NAN, NAN],
        [NAN, -INF, -INF, NAN],
        [NAN, INF, NAN, INF],
        [1, INF, -INF, 2],
        [2, NAN, 2, -0.0],
        [1, 2, 3, INF],
    ]
)
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""
NAN_NAMES = ["nansum", "nanprod", "nancumsum", "nancumprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"]


def called(name, *args, **options):
    return lambda xp, x: getattr(xp, name)(x, *args, **options)


CASES = {
    **{f"{name} at edges": (called(name, axis=1), ODD) for name in [*NAN_NAMES, "var", "std", "median", "ptp"]},
    **{f"{name} of all": (called(name), HOLES) for name in NAN_NAMES},
    **{f"{name} of complex": (called(name, axis=1), np.where(MASK, Z, NAN)) for name in NAN_NAMES},
    **{f"{name} of a number": (called(name), np.float32(2)) for name in [*NAN_NAMES, "var", "median", "average"]},
    **{f"{name} of nothing": (called(name, axis=1), X[:, :0]) for name in ["var", "median", "nanmean", "nanvar"]},
    **{f"{name} of no rows": (called(name, axis=1), X[:0]) for name in ["std", "median", "nanmax", "nanargmin"]},
    **{f"{name} over axes": (called(name, (2, 0), keepdims=True), CUBE) for name in ["std", "median", "nanmax", "ptp"]},
    **{f"{name} where": (called(name, 1, where=MASK), X) for name in ["sum", "prod", "mean", "var", "nanmean"]},
    **{f"{name} where": (called(name, 0, where=MASK[0]), X > 0) for name in ["any", "all"]},
    **{f"{name} initial": (called(name, 0, initial=0.5, where=MASK), X) for name in ["sum", "prod", "amax", "amin"]},
    **{
        f"quantile by {name}": (called("quantile", np.linspace(0, 1, 73), 1, method=name), X)
        for name in METHODS.split()
    },
    **{
        f"quantile in a tensor by {name}": (
            lambda xp, x, q, name=name: xp.quantile(x, q, 1, method=name),
            X,
            np.arange(17, dtype=np.float32) / 16,
        )
        for name in METHODS.split()
    },
    "max of nothing": (called("max", 1, initial=3), X[:, :0]),
    "sum into 64 bits": (lambda xp, x: xp.sum(x, out=xp.zeros_like(x[0, 0], "int64")) / 4, LATE),
    "nanmax initial": (called("nanmax", 1, initial=0), ODD),
    "count_nonzero": (called("count_nonzero", 1, keepdims=True), ODD),
    "allclose": (lambda xp, x: (xp.allclose(x, x), xp.allclose(x, x + 1e-9, equal_nan=True)), ODD),
    "array_equal": (lambda xp, x: (xp.array_equal(x, x), xp.array_equal(x, x, True), xp.array_equal(x, x[0])), ODD),
    "array_equal to a list": (lambda xp, x: xp.array_equal(x, [1, NAN], equal_nan=True), np.float32([1, NAN])),
    "var of complex": (called("var", 0, ddof=1), Z),
    "var far from zero": (called("var"), np.float32(1e6) + np.arange(8, dtype=np.float32)),
    "var of large integers": (called("var"), np.int32([2**30, 2**30 + 1])),
    "var of the widest integers": (called("var"), np.int32([-(2**31), 2**31 - 1])),
    "var near the end of float32": (called("var"), sample(30, "int64")),
    "var of some large integers": (called("var", 1, where=[False, True, True, True]), LATE),
    "var without freedom": (called("var", 1, correction=9.5), X),
    "var about a mean": (lambda xp, x: xp.var(x, 1, mean=x[:, :1]), X),
    "nanvar without freedom": (called("nanvar", 0, ddof=2), HOLES),
    "nanargmax": (called("nanargmax", 1, keepdims=True), HOLES),
    "nanargmin": (called("nanargmin"), HOLES),
    "average": (called("average", 1, returned=True), X),
    "average weighted": (lambda xp, x, w: xp.average(x, 0, w, True, keepdims=True), X, WEIGHTS),
    "average along an axis": (called("average", 1, [1, 2, 3, 4], True), CUBE),
    "average along axes": (called("average", (2, 0), WEIGHTS[:3, :5].T), CUBE),
    "median of complex": (called("median", 0), Z),
    "median of large integers": (called("median"), np.int32([2**31 - 1, 2**31 - 1])),
    "quantile at edges": (called("quantile", [0, 0.4, 0.5, 1], 1), ODD),
    "lower quantile at edges": (called("quantile", [0, 0.5, 1], 1, method="lower"), ODD),
    "quantile of a matrix": (called("quantile", [[0.1], [0.7]], (0, 2), keepdims=True), CUBE),
    "quantile of no rows": (called("quantile", 0.5, 1), X[:0]),
    "percentile": (called("percentile", 30), X),
    "cov": (called("cov"), X),
    "cov of a vector": (called("cov", bias=True, rowvar=False), X[0]),
    "cov of columns": (lambda xp, x, y: xp.cov(x, y, False, ddof=2), X, WEIGHTS[:, 0]),
    "cov of complex": (called("cov", fweights=np.arange(9)), Z),
    "cov weighted": (lambda xp, x, w: xp.cov(x, fweights=np.arange(9), aweights=w), X, WEIGHTS[0]),
    "cov of one observation": (called("cov"), X[:, :1]),
    "cov of large integers": (called("cov"), LATE),
    "corrcoef of large integers": (called("corrcoef"), LATE.astype("int64") << 24 | 5),
    "corrcoef of huge and tiny values": (called("corrcoef"), X * np.float32([[1e30], [1e-30], [1e-21], [1]])),
    "corrcoef": (lambda xp, x, y: xp.corrcoef(x, y), X, WEIGHTS[0]),
    "corrcoef of complex": (called("corrcoef"), Z),
    "corrcoef of a constant": (called("corrcoef"), np.float32([[1, 1, 1], [1, 2, 4]])),
    "diff": (called("diff", 2, 0), X),
    "diff of bools": (called("diff"), MASK),
    "diff too often": (called("diff", 12), X),
    "diff with ends": (lambda xp, x: xp.diff(x, prepend=1, append=x[:, :2]), X),
    "gradient": (called("gradient"), CUBE),
    "gradient of two": (called("gradient", 0.5), X[0, :2]),
    "gradient of second order": (called("gradient", 2.0, 0.1, axis=(2, 0), edge_order=2), CUBE),
    "gradient at points": (called("gradient", 2, POINTS), Z),
    "gradient at points, of second order": (lambda xp, f, x: xp.gradient(f, x, axis=1, edge_order=2), X, POINTS),
    "gradient at late times": (called("gradient", 1e9 + np.arange(9) ** 2), X[0]),
    "gradient at falling points": (lambda xp, f, x: xp.gradient(f, x), X[0, :3], np.uint8([9, 4, 1])),
    "gradient of large integers": (called("gradient", 2, [0, 1, 3, 5]), LATE),
    "gradient at distant points": (lambda xp, f, x: xp.gradient(f, x) * 1e19, X[0, :2], np.uint64([1, 2**64 - 1])),
    "gradient at even points, over holes": (called("gradient", np.arange(4), axis=1), ODD),
    "gradient beside an infinity": (called("gradient", POINTS[:5], edge_order=2), np.float32([1, INF, 2, 3, 5])),
    "trapezoid": (called("trapezoid", dx=0.5, axis=0), Z),
    "trapezoid at points": (called("trapezoid", POINTS[:4], axis=1), CUBE),
    "trapezoid at a matrix of points": (lambda xp, y, x: xp.trapezoid(y, x), X, WEIGHTS),
    "trapezoid of nothing": (called("trapezoid"), X[:, :0]),
    "interp": (called("interp", POINTS, X[0]), WEIGHTS * 6),
    "interp at the points": (called("interp", POINTS, Z[0]), POINTS),
    "interp outside": (called("interp", [1, 2], [3, 5], -1, -2), ODD),
    "interp of one point": (called("interp", [1], [3], -1, -2), ODD),
    "interp of infinities": (called("interp", range(6), [0, INF, INF, 1, NAN, 2]), np.arange(12, dtype="float32") / 2),
    "interp of a step": (called("interp", [0, 1, 1, 2, 2], [0, 1, 5, 6, 9]), np.float32([0.5, 1, 1.5, 2])),
    "interp of large integers": (called("interp", LATE[0], X[0, :4]), LATE),
    "interp with a period": (called("interp", [5, -1, 1.5], [1, 2, 4], period=-4), X * 5),
}

KINKS = np.float32([[1, 1, 3, 0], [2, 0, 0, 5]])
SMOOTH = {
    "var": (called("var", 1, ddof=1), X),
    "std": (called("std", 0), X),
    "average": (lambda xp, x, w: xp.average(x, 1, w), X, WEIGHTS),
    "median": (called("median", 0), X),
    "quantile": (lambda xp, x, q: xp.quantile(x, q, 1), X, np.float32([0.3, 0.8])),
    "cov": (lambda xp, x, w: xp.cov(x, aweights=w), X, WEIGHTS[0]),
    "corrcoef": (lambda xp, x: xp.corrcoef(x)[0, 1:], X),
    "ptp": (called("ptp", 1), X),
    "max with initial": (called("max", 0, initial=0.1, where=MASK), X),
    "diff": (called("diff", 2), X),
    "gradient": (lambda xp, f, x: xp.gradient(f, x, axis=1), X, POINTS),
    "trapezoid": (lambda xp, y, x: xp.trapezoid(y, x), X, POINTS),
    "interp": (lambda xp, x, p, f: xp.interp(x, p, f), WEIGHTS * 6, POINTS, X[0]),
    "logsumexp": (lambda xp, a: logsumexp(xp)(a, 1), X),
    "logsumexp weighted": (lambda xp, a, b: logsumexp(xp)(a, 1, b), X, WEIGHTS),
}
GRADIENTS = {
    **SMOOTH,
    **{name: (called(name, axis=1), HOLES) for name in NAN_NAMES},
    "var of complex": (called("var"), Z),
    "median at ties": (called("median", 1), KINKS),
    "ptp at ties": (called("ptp", 1), KINKS),
    "interp at the points": (lambda xp, x, p, f: xp.interp(x, p, f), POINTS, POINTS, X[0]),
    "logsumexp saturated": (lambda xp, a: logsumexp(xp)(a, 1), np.float32([[200, 200, -INF], [-200, 0, 300]])),
}


def logsumexp(xp):
    return tw.logsumexp if xp is tw else __import__("jax").scipy.special.logsumexp


def several(result):
    return result if isinstance(result, tuple) else (result,)


def numpys(function, *arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [np.asarray(each) for each in several(function(np, *arrays))]


@pytest.mark.parametrize("name", CASES)
def test_values(backend, name):
    function, *arrays = CASES[name]
    for got, want in zip(several(function(tw, *map(tw.array, arrays))), numpys(function, *arrays), strict=True):
        narrow = {"f": "float32", "c": "complex64", "i": "int32", "b": "bool"}[want.dtype.kind]
        check(got, want.astype(narrow), 1e-5, 2e-6)


@pytest.mark.parametrize("name", CASES)
def test_shapes_without_data(cpu, name):
    function, *arrays = CASES[name]
    got = several(function(tw, *(tw.array(array, device="meta") for array in arrays)))
    want = several(function(tw, *map(tw.array, arrays)))
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in want]


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES[:-1])
@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_every_real_dtype_gives_a_float_rounded_once(backend, dtype):
    array, result = sample((3, 8), dtype), dtype if dtype in EPSILON else "float32"
    if array.itemsize == 8:
        array >>= 8  # so that float32 holds the sums of products
    names = ["var", "std", "median", "average", "nanmean", "nanstd", "cov", "corrcoef", "trapezoid"]
    for function in [*map(called, names), called("quantile", 0.3)]:
        (want,) = numpys(function, rounded(array, "float64"))
        check(function(tw, tw.array(array)), rounded(want, result), EPSILON[result], 2e-6 * abs(want).max())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16"])
def test_dtypes_that_stay(backend, dtype):
    x = tw.array(sample((3, 8), dtype) // 32 if dtype == "uint8" else sample((3, 8), dtype))  # so that totals fit
    for name in ("sum", "prod", "max", "min", "cumsum", "argmax", "argmin"):
        want = getattr(tw, name)(x, 1)
        got = getattr(tw, "nan" + name)(x, 1)
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())
    assert tw.sum(x, where=MASK[:3, :8], initial=1).dtype == tw.sum(x).dtype
    assert tw.max(x, where=MASK[:3, :8], initial=1).dtype == tw.diff(x).dtype == x.dtype


@pytest.mark.parametrize("name", ["sum", "mean", "any", "var", "nansum", "nanmean", "nanstd"])
def test_an_array_follows_a_mask_to_its_device(cpu, name):
    assert getattr(tw, name)(X, where=tw.array(MASK, device="meta")).device == tw.zeros(1, device="meta").device


def test_positions_among_nan_and_infinities(backend):
    check(tw.nanargmax(ODD[1:], 1), np.int32([1, 1, 1, 0, 3]))
    check(tw.nanargmin(ODD[1:], 1), np.int32([1, 1, 2, 3, 0]))


@pytest.mark.parametrize(
    "arguments",
    [
        (ODD, 1),
        (X * 500, None),
        (np.float32([0, -20]), 0),
        (CUBE, (0, 2), None, True),
        (Z, 1),
        (X[:, :0], 1),
        (X[0], 1, WEIGHTS),
        (np.float32([INF, 1, 2]), 0, np.float32([0, -1, 1])),
        (np.float32([500, 1]), 0, np.float32([0, 1])),
    ],
)
def test_logsumexp(backend, arguments):
    check(tw.logsumexp(*arguments), scipy_call("special.logsumexp", *arguments), 2e-6)


def test_a_whole_quantile_is_not_interpolated(backend):
    check(tw.quantile([-np.inf, 2, np.inf], [0, 1]), np.float32([-np.inf, np.inf]))


def test_a_quantile_out_of_range_in_a_tensor_is_refused(backend):
    for q in (-0.1, 1.1, NAN):
        with pytest.raises(ValueError, match=f"quantile: q must lie from 0 to 1, but holds {q}"):
            tw.quantile([1, 2], tw.array([1, q])).numpy()


def test_positions_are_exact_on_a_long_axis(cpu):
    count = 2**24 + 4
    x = tw.zeros(count, "int8")
    x[-2:] = 1
    check(tw.quantile(x, [(count - 2.5) / (count - 1)]), np.float32([0.5]), 1e-6)


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_gradients(backend, name):
    check_gradients(__name__, name, atol=1e-5)


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives(cpu, name):
    function, *arrays = SMOOTH[name]
    tw.testing.check_grads(lambda *xs: function(tw, *xs) ** 2, [array.astype("float64") for array in arrays])


def test_float16_slopes_do_not_overflow_on_the_way(backend):
    check(tw.grad(lambda x: x.max() * 256)(tw.ones(2**16, "float16")), np.full(2**16, 2**-8, "float16"))
    check(tw.grad(tw.prod)(tw.array([512, 512, 2**-9, 2**-9], "float16")), np.float16([2**-9, 2**-9, 512, 512]))


def test_the_deviation_of_equal_values_has_no_slope(backend):
    check(tw.grad(tw.std)(tw.ones(3)), np.zeros(3, "float32"))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.max(x, where=x > 0), ValueError, r"max: where \(shape \(2, 3\)\)"),
        (lambda x: tw.sum(x, where=x), TypeError, "sum: where must be of dtype bool"),
        (lambda x: tw.mean(x, where=[True, False]), ValueError, r"mean: where \(shape \(2,\)\)"),
        (lambda x: tw.sum(x, initial=[1, 2]), TypeError, "sum: initial must be one number"),
        (lambda x: tw.ptp(x > 0), TypeError, "ptp: "),
        (lambda x: tw.nanargmax(x[:0]), ValueError, "nanargmax: an empty axis"),
        (lambda x: tw.var(x, ddof=1, correction=1), ValueError, r"var: ddof \(1\) and correction"),
        (lambda x: tw.var(x[0], mean=x), ValueError, r"var: mean \(shape \(2, 3\)\)"),
        (lambda x: tw.nanmean(x, dtype="int32"), TypeError, "nanmean: dtype must be a float"),
        (lambda x: tw.nanstd(x, dtype="int32"), TypeError, "nanstd: dtype must be a float"),
        (lambda x: tw.cov(x, fweights=[0, 0, 0]), ZeroDivisionError, "cov: fweights must not sum to zero"),
        (lambda x: tw.average(x, weights=[1, 2]), TypeError, r"average: weights \(shape \(2,\)\)"),
        (lambda x: tw.average(x, 1, [1, 2]), ValueError, r"average: weights \(shape \(2,\)\)"),
        (lambda x: tw.average(x, 0, [1, -1]), ZeroDivisionError, "average: weights must not sum to zero"),
        (lambda x: tw.quantile(x, 1.5), ValueError, "quantile: q must lie from 0 to 1, but is 1.5"),
        (lambda x: tw.percentile(x, NAN), ValueError, "percentile: q must lie from 0 to 100"),
        (lambda x: tw.quantile(x, 0.5, method="best"), ValueError, "quantile: method .*'best'"),
        (lambda x: tw.quantile(x * 1j, 0.5), TypeError, "quantile: x must be real"),
        (lambda x: tw.quantile(x[:0], 0.5), IndexError, "quantile: an empty axis"),
        (lambda x: tw.cov(x[None]), ValueError, "cov: m must have at most 2 axes"),
        (lambda x: tw.cov(x, ddof=0.5), ValueError, "cov: ddof"),
        (lambda x: tw.cov(x, fweights=[1, 1, 0.5]), TypeError, "cov: fweights must be whole"),
        (lambda x: tw.cov(x, aweights=[1, 1, -1]), ValueError, "cov: aweights must not be negative"),
        (lambda x: tw.cov(x, aweights=[1, 1]), RuntimeError, r"cov: aweights \(shape \(2,\)\)"),
        (lambda x: tw.diff(x, -1), ValueError, "diff: n must not be negative"),
        (lambda x: tw.diff(x[0, 0]), ValueError, "diff: x must have 1 or more axes"),
        (lambda x: tw.gradient(x, 1, 2, 3), TypeError, "gradient: 3 spacings"),
        (lambda x: tw.gradient(x, edge_order=2), ValueError, "gradient: order 2 takes 3 elements"),
        (lambda x: tw.gradient(x, edge_order=3), ValueError, "gradient: edge_order is 3"),
        (lambda x: tw.gradient(x, [0, 1], axis=1), ValueError, r"gradient: coordinates \(shape \(2,\)\)"),
        (lambda x: tw.trapezoid(x, [0, 1, 2, 3]), ValueError, "trapezoid: the intervals of y"),
        (lambda x: tw.interp(x, [0, 1], [0]), ValueError, "interp: xp and fp"),
        (lambda x: tw.interp(x, [0], [0], period=0), ValueError, "interp: period"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
