import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import EPSILON, GPU_DTYPES, INF, NAN, check, check_mistake, rounded, sample, widened

pytestmark = pytest.mark.usefixtures("backend")

X, Y, WEIGHTS = sample(300), sample(300, seed=1), abs(sample(300, seed=2))
TENTHS = np.float32([*np.arange(-1, 12) / 10, NAN, INF, -INF])

GRADIENTS = {
    "bincount": (lambda xp, w: xp.bincount(xp.asarray([0, 3, 3, 1]), w), WEIGHTS[:4]),
    "histogram": (lambda xp, w: xp.histogram(xp.asarray(X), 5, (-1, 1), weights=w, density=True)[0], WEIGHTS),
}


def bincount(x, weights, size):
    if x.ndim == 2:
        return np.stack([bincount(row, None if weights is None else weights[i], size) for i, row in enumerate(x)])
    inside = (x >= 0) & (x < size)
    return np.bincount(x[inside].astype(int), None if weights is None else widened(weights)[inside], size)


@pytest.mark.parametrize("size", [1, 9, 300])
@pytest.mark.parametrize("shape", [(1,), (2000,), (5, 40)])
@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8", "int64"])
def test_counts(dtype, shape, size):
    x = np.random.default_rng(0).integers(-3, 12, shape).astype(dtype)
    check(tw.dense_bincount(x, None, size), bincount(x, None, size).astype(np.int32))
    check(tw.dense_bincount(x, [], size, binary_output=True), (bincount(x, None, size) > 0).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int16"])
def test_weights(dtype):
    x, weights = np.random.default_rng(0).integers(-3, 12, (3, 50)), sample((3, 50), dtype)
    weights = weights // 16 if dtype == "int16" else weights  # so that their sums fit
    want = bincount(x, weights, 9)
    check(
        tw.dense_bincount(x, weights, 9),
        rounded(want if "float" in dtype else want.astype(int), dtype),
        EPSILON.get(dtype, 0),
    )


def test_binary_output_ignores_the_weights():
    check(tw.dense_bincount([0, 2, 2], [0.0, 5.0, -5.0], 3, binary_output=True), np.float32([1, 0, 1]))


def test_values_that_wrap_in_32_bits_are_ignored():
    assert tw.dense_bincount(np.int64([2**32, 1 - 2**32, 1]), None, 2).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("x", "size", "want"), [([], 2, [0, 0]), ([1], 0, []), ([[], []], 1, [[0], [0]]), ([[1]], 0, [[]]), (1, 2, [0, 1])]
)
def test_little(x, size, want):
    check(tw.dense_bincount(x, None, size), np.int32(want))


@pytest.mark.parametrize("minlength", [0, 20])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_bincount(dtype, minlength):
    x = np.random.default_rng(0).integers(0, 12, (3, 100)).astype(dtype)
    size = max(int(x.max()) + 1, minlength)
    check(tw.bincount(x, minlength=minlength), bincount(x, None, size).astype(np.int32))
    check(tw.bincount(x.ravel(), WEIGHTS, minlength), np.bincount(x.ravel(), WEIGHTS, minlength).astype("f"), 1e-6)


def test_bincount_of_nothing():
    check(tw.bincount([], minlength=2), np.int32([0, 0]))
    check(tw.bincount([], []), np.float32([]))


def agree(name, *arrays, **options):
    counts, *edges = getattr(tw, name)(*map(tw.array, arrays), **options)
    with np.errstate(all="ignore"):
        want, *want_edges = getattr(np, name)(*arrays, **options)
    weighted = "weights" in options or "density" in options
    check(counts, want.astype("float32" if weighted else "int32"), 1e-5 * weighted)
    floats = getattr(options.get("bins"), "dtype", "float32")  # an array of edges keeps its dtype
    for got, each in zip(edges, want_edges, strict=True):
        check(got, each.astype("int32" if each.dtype.kind == "i" else floats), 1e-6, 1e-7 * abs(each).max())


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (X.reshape(3, 100), {}),
        (X, {"bins": 7, "range": (-1, 2), "weights": WEIGHTS}),
        (X, {"bins": [-1, 0, 0.5, 3], "density": True}),
        (X, {"bins": [-1, 0, 0, 1]}),
        (X[:0], {"bins": 2}),
        (X[:1], {"bins": 3}),
        (X, {"bins": 2, "range": (0, 0)}),
        (TENTHS, {"range": (0, 1)}),
        (TENTHS, {"bins": np.linspace(0, 1, 11)}),
        (TENTHS[:-3], {"bins": 12}),
        (np.int32([5, 5]), {"bins": 4}),
        (np.int32([-(2**31), 0, 2**31 - 1]), {"bins": 3}),
        (np.arange(100, dtype=np.int32) + 2**30, {"bins": 7}),
        (np.arange(100, dtype=np.int32) + 2**30, {"bins": 30, "range": (2**30, 2**30 + 50)}),
    ],
)
def test_histogram(array, options):
    agree("histogram", array, **options)


@pytest.mark.parametrize("bins", [14, 25])
def test_integers_on_edges_fall_as_in_numpy(bins):
    for start in (0, -20, 3):
        for span in (9, 18, 29, 58):
            agree("histogram", np.arange(start, start + span + 1, dtype=np.int32), bins=bins)


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_histogram_dtypes(dtype):
    array = sample(200, dtype)
    counts, edges = tw.histogram(array, 3)
    assert edges.dtype == (dtype if dtype in EPSILON else "float32")
    bins = widened(edges) if dtype in EPSILON else 3
    check(counts, np.histogram(rounded(array, "float64"), bins)[0].astype(np.int32))


def test_histogram_with_edges_or_a_range_in_tensors():
    want = np.histogram(X, 4, (-1, 1))[0].astype(np.int32)
    check(tw.histogram(X, tw.linspace(-1, 1, 5))[0], want)
    check(tw.histogram(X, 4, (tw.array(-1.0), 1))[0], want)


def test_numpy_operands_keep_their_dtype_in_a_histogram():
    tw.set_fallback("allow")
    x, doubles = tw.array([0.0, 1.0, 1.0]), np.float64([1, 2, 4])
    check(tw.histogram(x, 2, weights=doubles)[0], np.float64([1, 6]))
    check(tw.histogram2d(doubles, x, 2)[0], np.int32([[1, 1], [0, 1]]))
    assert tw.histogram2d([1], [1], [tw.arange(3, device="cpu"), 2])[0].device == "cpu"


def test_data_that_is_not_finite_gives_no_range():
    for special in (NAN, INF):
        with pytest.raises(ValueError, match=f"histogram: the data must be finite .* holds {special}"):
            tw.histogram(tw.array([1, special]), 2)[0].numpy()


def test_histograms_need_no_data():
    x = tw.array(X, device="meta")
    assert tw.histogram(x.astype("int32"))[0].shape == (10,)
    assert tw.histogram2d(x, x, (2, [0, 1]), density=True)[0].shape == (2, 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (3, [-1, 0, 2]), "density": True},
        {"bins": [-1.0, 0.0, 2.0], "weights": WEIGHTS},
        {"bins": (4, 2), "range": [(-1, 1), (0, 2)]},
    ],
)
def test_histogram2d(options):
    agree("histogram2d", X, Y, **options)


def test_histogram2d_on_edges():
    agree("histogram2d", TENTHS, np.roll(TENTHS, 1), range=[(0, 1), (0, 1)])


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.bincount(tw.array([4, -2])), ValueError, "bincount: x must not be negative, but holds -2"),
        (lambda x: tw.histogram([1, NAN]), ValueError, "histogram: x must be finite"),
        (lambda x: tw.histogram2d(x[0], np.float32([1, 2, INF])), ValueError, "histogram2d: y must be finite"),
        (lambda x: tw.bincount(x), TypeError, "bincount: x must be of an integer dtype"),
        (lambda x: tw.bincount(1), ValueError, "bincount: x must have 1 or more axes"),
        (lambda x: tw.bincount([1], []), ValueError, r"bincount: weights \(shape \(0,\)\)"),
        (lambda x: tw.bincount([1], minlength=-1), ValueError, "bincount: minlength"),
        (lambda x: tw.histogram(x, 0), ValueError, "histogram: bins must be positive"),
        (lambda x: tw.histogram(x, 1.5), TypeError, "histogram: bins must be an integer"),
        (lambda x: tw.histogram(x, [2, 1]), ValueError, "histogram: the edges in bins must rise"),
        (lambda x: tw.histogram(x, x), ValueError, r"histogram: bins .*\(2, 3\)"),
        (lambda x: tw.histogram(x, range=(1, 0)), ValueError, "histogram: range"),
        (lambda x: tw.histogram(x, range=(0, INF)), ValueError, "histogram: range"),
        (lambda x: tw.histogram(x, weights=[1]), ValueError, "histogram: weights"),
        (lambda x: tw.histogram2d(x[0], x[:, 0]), ValueError, "histogram2d: x and y"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
