"""SparseTensor and IndexedSlices: making them, and the ordinary functions, against NumPy on the dense arrays."""

import copy
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.sparse import IndexedSlices, SparseTensor
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    IN_PAGE,
    INF,
    NAN,
    check,
    check_mistake,
    in_software_class,
    on_host,
    sample,
    widened,
    with_tiny_limits,
)
from tests.support.sparse_helpers import as_stored, check_entries, mostly_zeros, narrowed, padded, slices, sparse

DENSE, SPARSE, SLICES = tw.Tensor, SparseTensor, IndexedSlices
A, B, CUBE = mostly_zeros((5, 6)), mostly_zeros((5, 6), seed=1), mostly_zeros((3, 4, 5), seed=2)
ROWS, OTHER_ROWS = mostly_zeros((6, 2, 3), rows=True, seed=3), mostly_zeros((6, 2, 3), rows=True, seed=5)
FULL = sample((5, 6), seed=4)
with_and_without_padding = pytest.mark.parametrize("form", [lambda x: x, padded], ids=["exact", "padded"])


@pytest.mark.parametrize("place", [np.asarray, np.ndarray.tolist, tw.array], ids=["array", "list", "tensor"])
@pytest.mark.parametrize("shape", [(7,), (4, 5), (3, 1, 4, 2)])
def test_indices_are_sorted_and_repeats_are_added(backend, place, shape):
    indices, values = np.random.default_rng(0).integers(0, shape, (40, len(shape))), np.arange(40, dtype=np.int32)
    want = np.zeros(shape, np.int32)
    np.add.at(want, tuple(indices.T), values)
    x = SparseTensor(place(indices), place(values), shape)
    check_entries(x, SPARSE, want)
    assert (x.nnz, x.dense_shape, x.size, x.device) == (len(np.unique(indices, axis=0)), shape, want.size, backend)


def test_rows_are_sorted_and_repeats_are_added(backend):
    x = IndexedSlices([[1, 2], [10, 20], [100, 200]], tw.array([3, 0, 3]), (4, 2))
    assert (x.indices.tolist(), x.values.tolist()) == ([0, 3], [[10, 20], [101, 202]])
    check_entries(x.to_sparse(), SPARSE, np.array([[10, 20], [0, 0], [0, 0], [101, 202]], np.int32))


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_every_dtype(backend, dtype):
    a, b = mostly_zeros((4, 5), dtype), mostly_zeros((4, 5), dtype, seed=1)
    check_entries(sparse(a), SPARSE, a)
    check_entries(slices(a), SLICES, a)
    twice = SparseTensor(np.argwhere(a == a).repeat(2, 0), np.stack([a, b], -1).ravel(), a.shape)
    check_entries(twice, SPARSE, as_stored(tw.add(a, b)))
    check_entries(sparse(a) + sparse(b), SPARSE, as_stored(tw.add(a, b)))
    check_entries(sparse(a).T, SPARSE, a.T)
    rtol = {"float16": 2e-3, "bfloat16": 2e-2}.get(dtype, 1e-5 * (dtype[0] in "fc"))
    check_entries(sparse(a).sum(0), SPARSE, as_stored(tw.sum(a, 0)), rtol)
    for left, right, kind in [(sparse(a), b.T, DENSE), (a, sparse(b.T), DENSE), (sparse(a), sparse(b.T), SPARSE)]:
        check_entries(tw.matmul(left, right), kind, as_stored(tw.matmul(a, b.T)), rtol)
    if dtype != "complex64":
        check_entries(sparse(a).min(1), SPARSE, as_stored(tw.min(a, 1)))
        assert widened(sparse(a).max()) == widened(a).max()


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 3)])
def test_no_entries(backend, shape):
    x, zeros = SparseTensor([], [], shape), np.zeros(shape, np.float32)
    for got, want in [(x, zeros), (x + x.copy(), zeros), (x * sparse(zeros), zeros), (x.T, zeros.T)]:
        check_entries(got, SPARSE, want)
    check_entries(x.reshape(-1), SPARSE, zeros.ravel())
    check_entries(x.sum(0, keepdims=True), SPARSE, zeros.sum(0, keepdims=True))
    check(x @ zeros.T, zeros @ zeros.T)
    check_entries(x @ x.T, SPARSE if x.ndim > 1 else DENSE, zeros @ zeros.T)
    check_entries(IndexedSlices([], [], shape), SLICES, zeros)


def test_no_axes(backend):
    x = SparseTensor(np.zeros((2, 0), int), [1.0, 2.0], ())
    assert (x.tolist(), x.indices.shape, (x * 2).item(), sparse(5).tolist()) == (3, (1, 0), 6, 5)


def test_special_values_survive(backend):
    x = SparseTensor([[0], [2], [3], [4]], [NAN, -0.0, INF, 0.0], (6,))
    assert x.to_dense().tobytes() == np.array([NAN, 0, -0.0, INF, 0, 0], np.float32).tobytes()
    assert (x.nnz, sparse(x.to_dense()).nnz, x.to_dense(7).tolist()[1:]) == (4, 2, [7, 0, INF, 0, 7])


def test_it_keeps_no_tie_to_its_arguments(backend):
    indices, values = tw.array([[0], [1]]), tw.array([1.0, 2.0])
    x = SparseTensor(indices, values, (3,))
    twin = x.reshape(3)
    indices[1], values[0] = 2, 9
    x.values *= 2
    assert (x.tolist(), twin.tolist()) == ([2, 4, 0], [1, 2, 0])


def test_unchecked_indices_out_of_range_are_dropped(backend):
    x = SparseTensor(tw.array([[0, 5], [1, 1], [-1, 0]]), [1, 2, 4], (2, 2), check=False)
    check_entries(x, SPARSE, np.array([[0, 0], [0, 2]], np.int32))


def test_copies_and_devices(backend):
    for x, want in [(sparse(A), A), (slices(ROWS), ROWS)]:
        for made in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), x.to_device("cpu").to_device(backend)):
            check_entries(made, type(x), want)
            assert made.device == backend
        assert (x.to_device("cpu").device, x.to_device("meta").shape) == ("cpu", want.shape)


def test_repr(cpu):
    x = SparseTensor([[1, 2], [0, 0]], [1.5, 2], (2, 3))
    details = "dtype=float32, device='cpu')"
    assert repr(x) == f"SparseTensor(indices=[[0, 0], [1, 2]], values=[2. , 1.5], dense_shape=(2, 3), {details}"
    assert repr(padded(x)) == repr(x)
    assert repr(slices([[0.0], [1.0]])) == f"IndexedSlices(values=[[1.]], indices=[1], dense_shape=(2, 1), {details}"
    assert len(repr(sparse(np.ones((99, 99))))) < 300
    assert repr(x.to_device("meta")) == "SparseTensor(..., shape=(2, 3), dtype=float32, device='meta')"


@pytest.mark.skipif(IN_PAGE, reason="a page has no SciPy")
@pytest.mark.parametrize("layout", ["coo_array", "csr_array", "csc_matrix", "lil_array", "dok_matrix", "dia_array"])
def test_to_and_from_scipy(backend, layout):
    import scipy.sparse as scipy_sparse

    x = SparseTensor.from_scipy(getattr(scipy_sparse, layout)(A))
    check_entries(x, SPARSE, A)
    for each, want in [(x, A), (padded(x), A), (slices(ROWS), ROWS), (x.astype("float16"), A.astype("float16"))]:
        np.testing.assert_array_equal(each.to_scipy().toarray(), want)
    check_entries(SparseTensor.from_scipy(scipy_sparse.coo_array(CUBE), device="cpu"), SPARSE, CUBE)
    check_entries(SparseTensor.from_scipy(scipy_sparse.eye(2), "float32"), SPARSE, np.eye(2, dtype="float32"))
    with pytest.raises(TypeError, match=r"matmul: .*from_scipy"):
        x @ scipy_sparse.csr_array(A.T)


KEEP_ZEROS = [
    "abs",
    "absolute",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "cbrt",
    "ceil",
    "conj",
    "conjugate",
    "copy",
    "expm1",
    "floor",
    "imag",
    "isinf",
    "isnan",
    "log1p",
    "negative",
    "real",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]
FILL_ZEROS = [
    "arccos",
    "arccosh",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "isfinite",
    "log",
    "log10",
    "log2",
    "logical_not",
    "reciprocal",
]


@pytest.mark.parametrize("name", KEEP_ZEROS + FILL_ZEROS)
def test_unary(backend, name):
    for make, array in [(sparse, A), (slices, ROWS), (lambda array: padded(sparse(array)), A)]:
        x = make(array)
        with np.errstate(all="ignore"):
            want = getattr(np, name)(array)
        got = getattr(tw, name)(x)
        check_entries(got, type(x) if name in KEEP_ZEROS else DENSE, want, 1e-5)
        assert name in FILL_ZEROS or got.indices.tolist() == x.indices.tolist()


# Each is called with the library, and with two operands that are sparse for us and dense for NumPy.
OF_MATRICES = {
    "add": (SPARSE, lambda xp, a, b: a + b),
    "ravel": (SPARSE, lambda xp, a, b: a.ravel()),
    "rows by a mask": (SPARSE, lambda xp, a, b: a[np.arange(len(a)) % 2 == 0]),
    "add to itself": (SPARSE, lambda xp, a, b: a + a),
    "subtract": (SPARSE, lambda xp, a, b: a - b),
    "maximum": (SPARSE, lambda xp, a, b: xp.maximum(a, b)),
    "minimum": (SPARSE, lambda xp, a, b: xp.minimum(a, b)),
    "multiply": (SPARSE, lambda xp, a, b: a * b),
    "hypot": (SPARSE, lambda xp, a, b: xp.hypot(a, b)),
    "less": (SPARSE, lambda xp, a, b: a < b),
    "equal": (DENSE, lambda xp, a, b: a == b),
    "and, or": (SPARSE, lambda xp, a, b: (a > 0) & (b != 0) | (b < 0)),
    "where": (SPARSE, lambda xp, a, b: xp.where(a > 0, b, 0)),
    "add a row": (SPARSE, lambda xp, a, b: a + b[1]),
    "add a column to a row": (SPARSE, lambda xp, a, b: a[:, :1] + b[:1]),
    "multiply by a column": (SPARSE, lambda xp, a, b: b[:, 2:3] * a),
    "multiply a column by a row": (SPARSE, lambda xp, a, b: a[:, :1] * b[0]),
    "add dense": (DENSE, lambda xp, a, b: a + FULL),
    "subtract from dense": (DENSE, lambda xp, a, b: FULL - a),
    "add a number": (DENSE, lambda xp, a, b: a + 0),
    "maximum with a number": (DENSE, lambda xp, a, b: xp.maximum(a, 0)),
    "minimum with dense": (DENSE, lambda xp, a, b: xp.minimum(FULL[0], a)),
    "multiply by dense": (SPARSE, lambda xp, a, b: xp.array(FULL) * a),
    "multiply by a dense column": (SPARSE, lambda xp, a, b: a * FULL[:, :1]),
    "multiply by a larger tensor": (SPARSE, lambda xp, a, b: a * np.stack([FULL, B])),
    "multiply by a number": (SPARSE, lambda xp, a, b: 3 * a),
    "divide by a number": (SPARSE, lambda xp, a, b: a / 4),
    "divide by dense": (SPARSE, lambda xp, a, b: a / FULL),
    "divide by zeros": (SPARSE, lambda xp, a, b: a / B),
    "divide by a row with NaN": (SPARSE, lambda xp, a, b: a / np.array([1, 0, NAN, 2, INF, 3], np.float32)),
    "divide by sparse": (DENSE, lambda xp, a, b: a / b),
    "divide a number": (DENSE, lambda xp, a, b: 2 / a),
    "square": (SPARSE, lambda xp, a, b: a**2),
    "power of zero": (DENSE, lambda xp, a, b: a**0),
    "clip around zero": (SPARSE, lambda xp, a, b: a.clip(-0.5, 0.5)),
    "clip above zero": (DENSE, lambda xp, a, b: a.clip(0.25, 0.5)),
    "astype": (SPARSE, lambda xp, a, b: (a * 9).astype("int16")),
    "zeros_like": (SPARSE, lambda xp, a, b: xp.zeros_like(a)),
    "digitize": (SPARSE, lambda xp, a, b: xp.digitize(a, [0.1, 0.2, 1.0])),
    "digitize with zero in a bin": (DENSE, lambda xp, a, b: xp.digitize(a, [-1, 0, 1], right=True)),
    "a ufunc": (SPARSE, lambda xp, a, b: np.sin(a)),
    "concatenate rows": (SPARSE, lambda xp, a, b: xp.concatenate([a, b[:2], a])),
    "concatenate columns": (SPARSE, lambda xp, a, b: xp.concatenate((a, b[:, :2].astype("int8")), -1)),
    "concatenate flat": (SPARSE, lambda xp, a, b: xp.concatenate([a, b], None)),
    "concatenate with dense": (DENSE, lambda xp, a, b: xp.concatenate([a, FULL], 1)),
    "stack": (SPARSE, lambda xp, a, b: xp.stack([a, b], 1)),
    "take with sparse indices": (DENSE, lambda xp, a, b: xp.take(FULL, (a > 0).astype("int32") * -2, 1)),
}


@with_and_without_padding
@pytest.mark.parametrize("case", OF_MATRICES)
def test_of_matrices(backend, case, form):
    kind, function = OF_MATRICES[case]
    with np.errstate(all="ignore"):
        want = narrowed(function(np, A, B))
    check_entries(function(tw, form(sparse(A)), form(sparse(B))), kind, want, 1e-6)


def test_unions_and_intersections_store_what_they_must(backend):
    a, b = sparse(A), sparse(B)
    assert (a + b).indices.tolist() == np.argwhere((A != 0) | (B != 0)).tolist()
    assert (a * b).indices.tolist() == np.argwhere((A != 0) & (B != 0)).tolist()
    assert (a * 2).nnz == (a / FULL).nnz == a.nnz


OF_A_CUBE = {
    "transpose": lambda xp, x: x.T,
    "transpose the first axes": lambda xp, x: xp.transpose(x, (1, 0, 2)),
    "transpose the last axes": lambda xp, x: x.mT,
    "moveaxis": lambda xp, x: xp.moveaxis(x, -1, 0),
    "swapaxes": lambda xp, x: xp.swapaxes(x, 0, 2),
    "reshape": lambda xp, x: x.reshape(2, -1, 3),
    "reshape by columns": lambda xp, x: xp.reshape(x, (6, 10), order="F"),
    "ravel": lambda xp, x: xp.ravel(x),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -1)),
    "squeeze": lambda xp, x: xp.squeeze(x[:1, :, 2:3]),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[:, :1], (2, 3, 4, 5)),
    "take": lambda xp, x: xp.take(x, [2, -3, 2], 0),
    "take a matrix of columns": lambda xp, x: xp.take(x, xp.array([[4, 0], [0, -1]]), 2),
    "take one": lambda xp, x: xp.take(x, 1, 1),
    "take flat": lambda xp, x: xp.take(x, np.arange(59, 0, -2)),
    "a row": lambda xp, x: x[-1],
    "slices": lambda xp, x: x[1:, ::-2, None, 1:5:3],
    "an empty slice": lambda xp, x: x[:, 3:1],
    "an ellipsis": lambda xp, x: x[..., xp.array(2)],
    "an array among slices": lambda xp, x: x[::-1, [3, 0, 3]],
    "an element": lambda xp, x: x[2, -1, 0],
    "elements": lambda xp, x: x[np.arange(3)[:, None], xp.array([0, 1, -1, 2]), 3],
    **{
        f"{name} over {axis}{', kept' * keep}": lambda xp, x, name=name, axis=axis, keep=keep: getattr(xp, name)(
            x, axis=axis, keepdims=keep
        )
        for name in ("sum", "mean", "max", "min", "any", "all", "count_nonzero")
        for axis, keep in [(None, False), (None, True), (0, False), (-1, True), ((0, 2), False), ((), False)]
    },
    "the max of negative numbers": lambda xp, x: (-abs(x)).max(0),
}


@with_and_without_padding
@pytest.mark.parametrize("case", OF_A_CUBE)
def test_of_a_cube(backend, case, form):
    want = narrowed(OF_A_CUBE[case](np, CUBE))
    kind = SPARSE if want.ndim and case != "elements" else DENSE
    check_entries(OF_A_CUBE[case](tw, form(sparse(CUBE))), kind, want, 1e-5, 1e-6)


OF_SLICES = {
    "add": (SLICES, lambda xp, a, b: a + b),
    "subtract": (SLICES, lambda xp, a, b: a - b),
    "maximum": (SLICES, lambda xp, a, b: xp.maximum(a, b)),
    "multiply": (SLICES, lambda xp, a, b: a * b),
    "multiply by dense": (SLICES, lambda xp, a, b: a * sample(ROWS.shape)),
    "multiply by a vector": (SLICES, lambda xp, a, b: sample(3) * a),
    "multiply by a larger tensor": (SPARSE, lambda xp, a, b: a * sample((2, 1, 1, 1))),
    "add dense": (DENSE, lambda xp, a, b: a + OTHER_ROWS),
    "divide by a number": (SLICES, lambda xp, a, b: a / 2),
    "divide by zeros": (SLICES, lambda xp, a, b: a / mostly_zeros(ROWS.shape, density=0.9)),
    "divide by slices": (DENSE, lambda xp, a, b: a / b),
    "add a SparseTensor": (SPARSE, lambda xp, a, b: a + b.reshape(b.shape)),
    "mean": (DENSE, lambda xp, a, b: a.mean()),
    "mean over nothing": (SLICES, lambda xp, a, b: a.mean(())),
    "mean over the rows": (DENSE, lambda xp, a, b: a.mean(0)),
    "mean over the rows and more": (DENSE, lambda xp, a, b: a.mean((0, 2), keepdims=True)),
    "mean within the rows": (SLICES, lambda xp, a, b: a.mean(-1)),
    "mean of each row": (DENSE, lambda xp, a, b: a.mean((1, 2))),
    "mean of each row, kept": (SLICES, lambda xp, a, b: a.mean((1, 2), keepdims=True)),
    "sum": (SLICES, lambda xp, a, b: a.sum(1)),
    "max": (SPARSE, lambda xp, a, b: a.max(0)),
    "transpose": (SPARSE, lambda xp, a, b: a.T),
    "matmul": (DENSE, lambda xp, a, b: a @ sample((3, 4))),
    "concatenate": (SPARSE, lambda xp, a, b: xp.concatenate([a, b])),
}


@with_and_without_padding
@pytest.mark.parametrize("case", OF_SLICES)
def test_of_slices(backend, case, form):
    kind, function = OF_SLICES[case]
    with np.errstate(all="ignore"):
        want = function(np, ROWS, OTHER_ROWS)
    check_entries(function(tw, form(slices(ROWS)), form(slices(OTHER_ROWS))), kind, want, 1e-5, 1e-6)


@with_tiny_limits
@in_software_class
@with_and_without_padding
@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 5), (5, 3)],
        [(4, 5), (5, 8)],
        [(4, 5), (5,)],
        [(5,), (5, 6)],
        [(5,), (5,)],
        [(5,), (2, 5, 3)],
        [(2, 4, 5), (5,)],
        [(2, 4, 5), (2, 5, 3)],
        [(2, 4, 5), (5, 3)],
        [(4, 5), (2, 5, 3)],
        [(2, 1, 3, 6, 5), (3, 1, 5, 2)],
        [(1, 1), (1, 1)],
    ],
    ids=str,
)
def test_matmul(backend, shapes, form):
    a, b = (mostly_zeros(shape, seed=seed, density=0.6) for seed, shape in enumerate(shapes))
    want, x, y = a @ b, form(sparse(a)), form(sparse(b))
    check(x @ b, want, 1e-5, 1e-6)
    check(tw.array(a) @ y, want, 1e-5, 1e-6)
    check_entries(x @ y, SPARSE if want.ndim else DENSE, want, 1e-5, 1e-6)


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(("width", "start"), [(32, 0), (32, 8), (32, 4), (32, 1), (20, 0)])
def test_a_product_with_columns_cut_from_a_tall_matrix(backend, dtype, width, start):
    """Their alignment chooses how they are loaded, and a tiny GPU takes their rows in pieces."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (9, 300)).astype(dtype), rng.integers(-9, 9, (300, width)).astype(dtype)
    check(sparse(a) @ tw.array(b)[:, start : start + 16], a @ b[:, start : start + 16])


def test_layers_take_sparse_features(backend):
    layer = tw.nn.Linear(6, 3)
    want = A @ layer.weight.numpy().T + layer.bias.numpy()
    check(layer(sparse(A)), want, 1e-5, 1e-6)
    check(tw.nn.linear(FULL, sparse(A)), FULL @ A.T, 1e-5, 1e-6)
    check(tw.dot(sparse(A), FULL[0]), A @ FULL[0], 1e-5, 1e-6)
    check_entries(tw.nn.relu(sparse(A)), SPARSE, np.maximum(A, 0))
    dropped = tw.nn.dropout(sparse(A), 0.5, key=0).to_dense().numpy()
    assert ((dropped == 0) | (dropped == 2 * A)).all()
    assert 0 < np.count_nonzero(dropped) < np.count_nonzero(A)


def test_a_dense_result_goes_to_out(backend):
    total = tw.array(FULL)
    total += sparse(A)
    out = tw.zeros((5, 6))
    assert tw.exp(sparse(B), out=out) is out
    check(total, FULL + A)
    check(out, np.exp(B), 1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(12,), (3, 7)])
def test_bincount(backend, shape, weighted):
    x = np.random.default_rng(0).integers(0, 6, shape, np.int32) * (mostly_zeros(shape, density=0.7) != 0)
    weights = mostly_zeros(shape, seed=1, density=0.8) if weighted else None
    rows = zip(np.atleast_2d(x), np.atleast_2d(weights) if weighted else [None] * 3, strict=False)
    want = narrowed([np.bincount(*row, minlength=9) for row in rows]).reshape(*shape[:-1], 9)
    check_entries(tw.bincount(x, weights, 9, sparse=True), SPARSE, want, 1e-6)
    for form in (weights, sparse(weights)) if weighted else [None]:
        check_entries(tw.bincount(sparse(x), form, 9), SPARSE, want, 1e-6)
    assert tw.bincount([10**9, 3], sparse=True).indices.tolist() == [[3], [10**9]]


def test_fill_empty_rows(backend):
    x = SparseTensor([[3, 1], [1, 2]], [5, 6], (4, 3))
    for filled, was_empty in (tw.sparse.fill_empty_rows(x, 9), tw.jit(tw.sparse.fill_empty_rows)(x, 9)):
        check_entries(filled, SPARSE, np.array([[9, 0, 0], [0, 0, 6], [9, 0, 0], [0, 5, 0]], np.int32))
        assert was_empty.tolist() == [True, False, True, False]


@on_host
def by_scipy(first, second, shape, dense):
    from scipy.sparse import coo_array

    a, b = (coo_array((values, tuple(indices.T)), shape).tocsr() for indices, values in (first, second))
    results = [a + b, a.multiply(b), a.maximum(b), a.T, a @ b.T, a.reshape(shape[::-1]), a[[shape[0] - 1, 0, 0]]]
    return [each.toarray() for each in results], [a @ dense, dense.T @ a.T, a.sum(0), a.max(1).toarray()]


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("seed", range(8))
def test_random_matrices_agree_with_scipy(backend, seed):
    """Small whole numbers, so that every sum is exact. The rows' lengths follow a power law."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 60, 2).tolist())

    def entries():
        count = rng.integers(0, 600)
        return (rng.random((count, 2)) ** [4, 1] * shape).astype(int), rng.integers(-4, 5, count).astype(np.float32)

    given, dense = [entries(), entries()], rng.integers(-4, 5, (shape[1], rng.choice([1, 5, 16, 70]))).astype("f4")
    a, b = (SparseTensor(tw.array(indices), values, shape) for indices, values in given)
    matrices, others = by_scipy(*given, shape, dense)
    ours = [a + b, a * b, tw.maximum(a, b), a.T, a @ b.T, a.reshape(shape[::-1]), a[[-1, 0, 0]]]
    for got, want in zip(ours, matrices, strict=True):
        check_entries(got, SPARSE, want)
    for got, want in zip([a @ dense, dense.T @ a.T, a.sum(0).to_dense(), a.max(1).to_dense()], others, strict=True):
        check(got, want)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (2**40, 3), (10**6,) * 4], ids=str)
def test_more_elements_than_32_bits_count(backend, shape):
    rng = np.random.default_rng(0)
    pool = np.array([[0, 1, length // 2, length - 1] for length in shape], np.int64).T
    first, second = (np.take_along_axis(pool, rng.integers(0, 4, (30, len(shape))), 0) for _ in range(2))
    a, b = (SparseTensor(tw.array(indices), np.ones(30, np.int32), shape) for indices in (first, second))

    def same(x, indices):
        rows, counts = np.unique(indices, axis=0, return_counts=True)
        assert (x.trim().indices.tolist(), x.trim().values.tolist()) == (rows.tolist(), counts.tolist())

    same(a, first)
    same(a + b, np.concatenate([first, second]))
    same(tw.jit(tw.add)(a, b), np.concatenate([first, second]))
    same(a * b, first[(first[:, None] == second).all(-1).nonzero()[0]])
    same(a.T, first[:, ::-1])
    same(a.sum(0), first[:, 1:])
    same(a[::-1], np.c_[shape[0] - 1 - first[:, 0], first[:, 1:]])
    same(tw.take(a, [1], 0), np.c_[first[:, 0] - 1, first[:, 1:]][first[:, 0] == 1])
    assert a.mean().item() == pytest.approx(30 / np.prod(shape, dtype=float))
    assert (a.min().item(), a.all().item()) == (0, False)
    if len(shape) == 2:
        same(a.reshape(-1), first[:, :1] * shape[1] + first[:, 1:])
        same(a.reshape(-1).reshape(shape), first)
        left, right = (first[:, 1, None] == second[:, 1]).nonzero()
        same(a @ b.T, np.c_[first[left, 0], second[right, 0]])


def test_memory_follows_the_entries(fresh_gpu):
    side, count = 10**5, 50_000
    indices = np.random.default_rng(0).integers(0, side, (count, 2))
    x, vector = SparseTensor(indices, np.ones(count, np.float32), (side, side)), tw.ones(side)
    assert x.nbytes == 12 * x.nnz
    assert (x @ vector).sum().item() == (x + x).sum().item() / 2 == x.T.sum().item() == count
    assert tw.memory().peak_bytes < 6 * x.nbytes + vector.nbytes


@in_software_class
def test_the_work_is_the_same_however_long_the_rows_are(gpu):
    def dispatches(rows):
        x, vector = SparseTensor(np.c_[rows, np.arange(10**5)], np.ones(10**5, "f4"), (10**5, 10**5)), tw.ones(10**5)
        x @ vector
        with tw.profile() as profile:
            check(x @ vector, np.bincount(rows, minlength=10**5).astype(np.float32))
        return profile.dispatches

    passes = np.ceil(np.log(10**5) / np.log(gpu.tuning.segment_chunk))  # each fills its carries first
    assert dispatches(np.arange(10**5)) == dispatches(np.zeros(10**5, int)) == 1 + 2 * passes


@pytest.mark.parametrize("has_scipy", [True, False])
def test_a_long_row_does_not_drift(cpu, monkeypatch, has_scipy):
    if not has_scipy:
        monkeypatch.setattr("tensorweft.kernels.cpu.segments._compressed_rows", lambda: None)
    count, dense = 10**6, np.full((10**6, 2), 0.1, np.float32)
    x = SparseTensor(np.c_[np.arange(count).clip(0, 2) * 2, np.arange(count)], np.ones(count, np.float32), (6, count))
    check(x @ dense, np.outer([0.1, 0, 0.1, 0, 0.1 * (count - 2), 0], [1, 1]).astype(np.float32), 2e-5)


def to_dense_error(name):
    return TypeError, rf"{name}: .*\.to_dense\(\)"


MISTAKES = [
    (
        lambda x: SparseTensor([[0, 0], [1, 3], [5, 0]], [1, 2, 3], (2, 3)),
        ValueError,
        r"SparseTensor: .*position 1 has \[1, 3\]",
    ),
    (lambda x: SparseTensor(tw.array([[0], [1], [-1]]), x[0], (2,)), ValueError, "SparseTensor: .*position 2 has -1"),
    (lambda x: SparseTensor([[2**32]], [1], (2,)), ValueError, "SparseTensor: .*position 0 has 4294967296"),
    (lambda x: SparseTensor([[0], [1]], x[0], (2,)), ValueError, "SparseTensor: .*lengths 2 and 3, so position 2"),
    (lambda x: SparseTensor([[0, 1]], [1], (2,)), ValueError, r"SparseTensor: .*\(entries, 1\)"),
    (lambda x: SparseTensor([[0], [1]], x, (2,)), ValueError, r"SparseTensor: .*\(2, 3\)"),
    (lambda x: SparseTensor([[0.5]], [1], (2,)), TypeError, "SparseTensor: indices must be of an integer"),
    (lambda x: SparseTensor([], [], (2, -1)), ValueError, r"SparseTensor: dense_shape .*\(2, -1\)"),
    (
        lambda x: SparseTensor(tw.array([[0]]), x[0, :1].to_device("meta"), (2,)),
        ValueError,
        "SparseTensor: .*one device",
    ),
    (lambda x: sparse(x)[[True]], IndexError, r"getitem: a mask for axis 0 must have shape \(2,\)"),
    (lambda x: tw.sum(sparse(x), bogus=1), TypeError, "sum: .*bogus"),
    (lambda x: tw.cast(sparse(x), "int8").numpy(), TypeError, r"numpy: .*\.to_dense\(\)"),
    (lambda x: SparseTensor.from_scipy(x), TypeError, "from_scipy: "),
    (lambda x: IndexedSlices(x, [0, 4], (4, 3)), ValueError, "IndexedSlices: .*position 1 has 4"),
    (lambda x: IndexedSlices(x, [0], (4, 3)), ValueError, "IndexedSlices: .*lengths 1 and 2"),
    (lambda x: IndexedSlices(x, [0, 1], (4, 2)), ValueError, r"IndexedSlices: values \(shape \(2, 3\)\)"),
    (lambda x: sparse(x).with_values([1.0]), ValueError, r"with_values: .*\(6,\)"),
    (lambda x: setattr(sparse(x), "shape", (6,)), AttributeError, "SparseTensor: its shape"),
    (lambda x: sparse(x) + sparse(x.T), ValueError, r"add: .*\(2, 3\).*\(3, 2\)"),
    (lambda x: sparse(x) * x.T, ValueError, "multiply: .*broadcast"),
    (lambda x: sparse(x) @ x, ValueError, "matmul: the last axis"),
    (lambda x: sparse(x).reshape(4), ValueError, "reshape: the 6 elements"),
    (lambda x: sparse(x).sum(2), np.exceptions.AxisError, "sum: axis 2"),
    (lambda x: sparse(x[:0]).max(0), ValueError, "max: "),
    (lambda x: sparse(x)[2], IndexError, "getitem: index 2"),
    (lambda x: sparse(x)[0, 0, 0], IndexError, "getitem: "),
    (lambda x: tw.take(sparse(x), [3], 1), IndexError, "take: index 3"),
    (lambda x: tw.concatenate([sparse(x), sparse(x.T)]), ValueError, "concatenate: shapes must match"),
    (lambda x: tw.sparse.fill_empty_rows(x), TypeError, "fill_empty_rows: "),
    (lambda x: tw.sort(sparse(x)), *to_dense_error("sort")),
    (lambda x: tw.cumsum(slices(x)), *to_dense_error("cumsum")),
    (lambda x: tw.linalg.inv(sparse(x)), *to_dense_error("inv")),
    (lambda x: tw.nn.softmax(sparse(x)), *to_dense_error("softmax")),
    (lambda x: tw.einsum("ij,ij", x, sparse(x)), *to_dense_error("einsum")),
    (lambda x: tw.array(sparse(x)), *to_dense_error("array")),
    (lambda x: np.asarray(sparse(x)), *to_dense_error("asarray")),
    (lambda x: bool(sparse(x)), *to_dense_error("bool")),
    (lambda x: sparse(x) ** x, *to_dense_error("power")),
    (lambda x: sparse(x).sum(where=x > 0), *to_dense_error("sum")),
    (lambda x: tw.sin(sparse(x), out=x), *to_dense_error("sin")),
    (lambda x: tw.sin(x, out=sparse(x)), *to_dense_error("sin")),
    (lambda x: x[sparse(x) > 0], *to_dense_error("getitem")),
    (lambda x: x.__setitem__(..., sparse(x)), *to_dense_error("setitem")),
    (lambda x: sparse(x).__setitem__(0, 1), *to_dense_error("setitem")),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
