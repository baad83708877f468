"""RaggedTensor, against Python's lists and NumPy on each row."""

import itertools
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.sparse import RaggedTensor, SparseTensor
from tests.support.helpers import (
    GPU_DTYPES,
    INF,
    NAN,
    check,
    check_mistake,
    in_software_class,
    sample,
    with_tiny_limits,
)
from tests.support.sparse_helpers import as_stored, check_entries, mostly_zeros, narrowed, padded, sparse

ROWS = [[3, 1, 4, 1], [], [5, -9, 2], [6], []]
NESTED = [[[1, 2], [3]], [], [[4], [], [5, 6, 7]], [[8]]]
PAIRS = [[[1, 2], [3, 4], [5, 6]], [], [[7, 8]]]
with_and_without_padding = pytest.mark.parametrize("form", [lambda x: x, padded], ids=["exact", "padded"])


def ragged(rows, **options):
    return RaggedTensor.from_list(rows, **options)


def each(function, rows):
    return [each(function, row) for row in rows] if isinstance(rows, list) else function(rows)


def test_ways_to_make_one(backend):
    values, dense = [3, 1, 4, 1, 5, -9, 2, 6], [row + [0] * (4 - len(row)) for row in ROWS]
    for place in (list, np.array, tw.array):
        made = [
            RaggedTensor(place(values), place([0, 4, 4, 7, 8, 8])),
            RaggedTensor.from_row_lengths(place(values), place([4, 0, 3, 1, 0])),
            RaggedTensor.from_row_ids(place(values), place([0, 0, 0, 0, 2, 2, 2, 3]), 5),
            RaggedTensor.from_dense(place(dense), place([4, 0, 3, 1, 0])),
            RaggedTensor.from_dense(place(dense), padding=0),
            RaggedTensor.from_sparse(sparse(dense)),
            ragged([place(row) if row else [] for row in ROWS]),
        ]
        assert [(x.tolist(), x.shape, x.device, x.dtype.kind) for x in made] == [(ROWS, (5, None), backend, "i")] * 7
    x = made[0]
    assert (x.row_lengths().tolist(), x.row_ids().tolist()) == ([4, 0, 3, 1, 0], [0, 0, 0, 0, 2, 2, 2, 3])
    assert RaggedTensor.from_row_ids(values[:2], [0, 2]).tolist() == [[3], [], [1]]
    assert RaggedTensor.from_dense(dense).tolist() == dense
    assert RaggedTensor.from_dense([[NAN, 1, NAN], [0, NAN, NAN]], padding=NAN).row_lengths().tolist() == [2, 1]
    assert (ragged([]).shape, ragged([[], []]).to_dense().shape, ragged([[1]], dtype="int8").dtype) == (
        (0, None),
        (2, 0),
        tw.int8,
    )


def test_levels(backend):
    deep, pairs = ragged(NESTED), ragged(PAIRS, ragged_rank=1)
    assert (deep.shape, deep.ragged_rank, deep.values.tolist()[2:4], deep.tolist()) == (
        (4, None, None),
        2,
        [[4], []],
        NESTED,
    )
    assert (pairs.shape, pairs.ragged_rank, pairs.flat_values.shape, pairs.tolist()) == ((3, None, 2), 1, (4, 2), PAIRS)
    assert ragged([np.ones((2, 3)), np.ones((0, 3))]).shape == (2, None, 3)
    assert [row.tolist() for row in deep] == NESTED
    assert pickle.loads(pickle.dumps(deep)).tolist() == deep.to_device("cpu").tolist() == NESTED


def test_repr(cpu):
    text = "RaggedTensor(values=[1, 2, 3], row_splits=[0, 2, 3], dtype=int32, device='cpu')"
    assert repr(x := ragged([[1, 2], [3]])) == repr(padded(x)) == text


def filled(rows, shape, fill):
    out = np.full(shape, fill, np.int32)
    if len(shape) == 1:
        out[: len(rows)] = rows[: shape[0]]
    for i, row in enumerate(rows[: shape[0]] if len(shape) > 1 else []):
        out[i] = filled(row, shape[1:], fill)
    return out


@with_and_without_padding
@pytest.mark.parametrize(("rows", "rank", "whole"), [(ROWS, 1, (5, 4)), (NESTED, 2, (4, 3, 3)), (PAIRS, 1, (3, 3, 2))])
def test_padding(backend, form, rows, rank, whole):
    x = form(ragged(rows, ragged_rank=rank))
    check(x.to_dense(), filled(rows, whole, 0))
    check_entries(x.to_sparse(), SparseTensor, filled(rows, whole, 0))
    for change in (-1, 2):
        shape = [length + change for length in whole]
        check(x.to_dense(-7, shape), filled(rows, shape, -7))
        check(tw.jit(lambda x, shape=shape: x.to_dense(-7, shape))(x), filled(rows, shape, -7))
    check_entries(tw.jit(lambda x: x.to_sparse(shape))(x), SparseTensor, filled(rows, shape, 0))
    check(x.to_dense(1, [None, 1, None][: x.ndim]), filled(rows, (whole[0], 1, *whole[2:]), 1))


def reduced(function, rows, axis, depth):
    """Across rows, the elements at the same place meet."""
    if axis:
        return [reduced(function, row, axis - 1, depth - 1) for row in rows]
    if depth == 1:
        return function(rows)
    columns = [[x for x in column if x is not None] for column in itertools.zip_longest(*rows)]
    return [reduced(function, column, 0, depth - 1) for column in columns]


REDUCTIONS = {
    "sum": sum,
    "prod": lambda row: int(np.prod(row)),
    "max": lambda row: max(row, default=-INF),
    "min": lambda row: min(row, default=INF),
    "mean": lambda row: np.float32(np.mean(row)) if row else NAN,
    "any": lambda row: any(row),
    "all": lambda row: all(row),
    "count_nonzero": np.count_nonzero,
}


@with_and_without_padding
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(backend, name, form):
    function, ours = REDUCTIONS[name], getattr(tw, name)
    for rows, depth in [(each(lambda x: x - 1, ROWS), 2), (NESTED, 3)]:
        x = form(ragged(rows, dtype="float32"))
        for axis in range(depth):
            got, want = ours(x, axis), reduced(function, rows, axis, depth)
            assert type(got) is (tw.Tensor if depth == 2 else RaggedTensor)
            np.testing.assert_equal(
                each(lambda x: round(x, 5) + 0, got.tolist()), each(lambda x: round(float(x), 5), want)
            )
            assert ours(x, axis, keepdims=True).ndim == depth
        assert ours(x).item() == pytest.approx(function(x.trim().flat_values.tolist()))
    pairs = form(ragged(PAIRS, ragged_rank=1, dtype="float32"))
    assert ours(pairs, -1).tolist() == reduced(function, PAIRS, 2, 3)
    assert ours(pairs, 1)[0].tolist() == [function([1, 3, 5]), function([2, 4, 6])]


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_reductions_in_every_dtype(backend, dtype):
    dense = tw.array(sample((3, 4), dtype))
    x = RaggedTensor.from_dense(dense, [4, 0, 4])
    for name, options in (("sum", {"dtype": dtype} if dtype in ("int32", "uint32") else {}), ("max", {}), ("min", {})):
        want = as_stored(getattr(dense, name)(1, **options)[::2])
        check(getattr(x, name)(1, **options)[::2], want, 1e-2 * (x.dtype.kind == "f"))
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (0, 1) if dtype == "bool" else (-INF, INF)
    assert (x.max(1)[1].item(), x.min(1)[1].item()) == ends


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("seed", range(6))
def test_random_rows_of_very_different_lengths(backend, seed):
    rng = np.random.default_rng(seed)
    lengths = (rng.pareto(0.6, rng.integers(1, 50)) % 3000).astype(int)
    values = rng.integers(-9, 9, (lengths.sum(), *[(), (3,), (8,)][seed % 3]), np.int32)
    rows, x = np.split(values, lengths.cumsum()[:-1]), RaggedTensor.from_row_lengths(values, lengths)
    check(x.sum(1), narrowed([row.sum(0) for row in rows]))
    check(x.max(1), narrowed([row.max(0, initial=-(2**31)) for row in rows]))
    picks = rng.integers(-len(rows), len(rows), 9)
    assert tw.take(x, tw.array(picks), 0).tolist() == [rows[i].tolist() for i in picks]


@with_and_without_padding
def test_elementwise(backend, form):
    x, deep, pairs = form(ragged(ROWS)), form(ragged(NESTED)), form(ragged(PAIRS, ragged_rank=1))
    assert (2 * x + 1).tolist() == each(lambda x: 2 * x + 1, ROWS)
    assert (x * ragged(ROWS) > 4).tolist() == each(lambda x: x * x > 4, ROWS)
    assert tw.where(x > 2, x, -1).tolist() == each(lambda x: x if x > 2 else -1, ROWS)
    assert tw.exp2(x).sum().item() == pytest.approx(sum(2**x for row in ROWS for x in row))
    assert tw.digitize(x, [0, 3]).tolist() == each(lambda x: int(np.digitize(x, [0, 3])), ROWS)
    assert (x - np.arange(5)[:, None]).tolist() == [[x - i for x in row] for i, row in enumerate(ROWS)]
    assert (deep - deep.min(2, keepdims=True)).tolist() == [
        [[x - min(row) for x in row] for row in rows] for rows in NESTED
    ]
    assert (deep * tw.arange(4)[:, None, None]).tolist() == [
        each(lambda x, i=i: x * i, rows) for i, rows in enumerate(NESTED)
    ]
    assert (pairs * [1, 10]).tolist() == [[[a, 10 * b] for a, b in row] for row in PAIRS]
    assert (pairs @ tw.array([1, 10])).tolist() == [[a + 10 * b for a, b in row] for row in PAIRS]
    assert x.astype("float16").dtype == tw.float16
    for got, row in zip(tw.nn.softmax(x), ROWS, strict=True):
        check(got, narrowed(np.exp(row) / np.exp(row).sum()), 1e-5)
    check(tw.nn.log_softmax(x)[0], narrowed(ROWS[0] - np.log(np.exp(ROWS[0]).sum())), 1e-5)
    assert tw.bincount(abs(x)).tolist() == [np.bincount(np.abs(row).astype(int), minlength=10).tolist() for row in ROWS]


@with_and_without_padding
def test_indexing(backend, form):
    for rows in (ROWS, NESTED):
        x = form(ragged(rows))
        assert (x[-2].tolist(), x[tw.array(0), 1].tolist()) == (rows[-2], rows[0][1])
        assert x[[2, 0, -2, 2]].tolist() == [rows[i] for i in (2, 0, -2, 2)]
        assert x[np.arange(len(rows)) != 1].tolist() == rows[:1] + rows[2:]
        assert tw.gather(x, [[0, 1], [3, 3]]).tolist() == [rows[:2], [rows[3]] * 2]
        assert tw.gather(x, tw.array([9, 0]), mode="fill").tolist() == [[], rows[0]]
        assert tw.gather(x, form(ragged([[2], [], [0, 0]]))).tolist() == [[rows[2]], [], [rows[0]] * 2]
        for bounds in [(1,), (-1,), (1, None), (-2, 2**40), (None, None, -1), (2, -9, -2), (None, None, 2), (3, 1)]:
            key = slice(*bounds)
            assert (x[key].tolist(), x[:, key].tolist()) == (rows[key], [row[key] for row in rows])
    assert x[..., :1].tolist() == [[row[:1] for row in rows] for rows in NESTED]
    assert tw.take(x, [7, 0]).tolist() == [8, 1]
    pairs = form(ragged(PAIRS, ragged_rank=1))
    assert pairs[..., 1].tolist() == tw.take(pairs, 1, 2).tolist() == [[2, 4, 6], [], [8]]


@with_and_without_padding
def test_ragged_indices(backend, form):
    table, picks = np.arange(24, dtype=np.int32).reshape(2, 4, 3), [[1, -1], [], [0]]
    indices = form(ragged(picks))
    assert tw.take(table, indices).tolist() == [[1, 23], [], [0]]
    assert (
        tw.take(table, indices, 0).tolist()
        == tw.array(table)[indices].tolist()
        == [table[row].tolist() for row in picks]
    )
    assert tw.take(table, indices, 1).tolist() == [[block[row].tolist() for row in picks] for block in table]
    assert tw.take(table, indices, -1).tolist() == [
        [[v[row].tolist() for row in picks] for v in block] for block in table
    ]
    check(tw.nn.embedding(indices % 4, table[0]).sum(1), narrowed([table[0][row].sum(0) for row in picks]))


@with_and_without_padding
def test_concatenate(backend, form):
    x, deep = form(ragged(ROWS)), form(ragged(NESTED))
    assert tw.concatenate([x, x[:1], [[7, 7]]]).tolist() == [*ROWS, ROWS[0], [7, 7]]
    assert tw.concatenate([tw.zeros((5, 1), "int32"), x, -x], 1).tolist() == [
        [0, *row, *each(int.__neg__, row)] for row in ROWS
    ]
    assert tw.concatenate([deep, deep]).tolist() == NESTED * 2
    assert tw.concatenate([deep, deep], 1).tolist() == [rows * 2 for rows in NESTED]
    assert tw.concatenate([deep, ragged(NESTED)], 2).tolist() == [[row * 2 for row in rows] for rows in NESTED]


def test_ragged_range(backend):
    bounds = [(2, 8, 3), (5, 0, -2), (3, 3, 1), (4, 0, 1)]
    assert tw.sparse.ragged_range(*zip(*bounds, strict=True)).tolist() == [list(range(*row)) for row in bounds]
    assert tw.sparse.ragged_range(0, [1.0, 0.3], 0.25).tolist() == [[0, 0.25, 0.5, 0.75], [0, 0.25]]


def test_from_a_sparse_matrix_with_padding(backend):
    array = mostly_zeros((4, 5))
    assert RaggedTensor.from_sparse(padded(sparse(array))).tolist() == [row[row != 0].tolist() for row in array]


MISTAKES = [
    (
        lambda x: RaggedTensor(x, [0, 2, 1, 0, 2]),
        ValueError,
        "RaggedTensor: row_splits must not decrease, but position 2 has 1",
    ),
    (lambda x: RaggedTensor(x, tw.array([0, 3, 2], "uint8")), ValueError, "RaggedTensor: .*position 2 has 2, after 3"),
    (lambda x: RaggedTensor(x, [1, 2]), ValueError, "RaggedTensor: .*start at 0, but position 0 has 1"),
    (lambda x: RaggedTensor(x, [0, 1, 3]), ValueError, r"RaggedTensor: .*values \(2\), but position 2 has 3"),
    (lambda x: RaggedTensor(x, []), ValueError, "RaggedTensor: .*is empty"),
    (lambda x: RaggedTensor(x, [[0, 2]]), ValueError, "RaggedTensor: row_splits must have 1 ax"),
    (lambda x: RaggedTensor(x, [0.0, 2.0]), TypeError, "RaggedTensor: row_splits must be of an integer"),
    (lambda x: RaggedTensor(1, [0, 1]), ValueError, "RaggedTensor: values must have an axis"),
    (lambda x: RaggedTensor.from_row_lengths(x, [2, -1, 1]), ValueError, "from_row_lengths: .*position 1 has -1"),
    (lambda x: RaggedTensor.from_row_lengths(x, [2, 1]), ValueError, "from_row_lengths: .*make 3"),
    (lambda x: RaggedTensor.from_row_ids(x, [1, 0]), ValueError, "from_row_ids: .*position 1 has 0"),
    (lambda x: RaggedTensor.from_row_ids(x, [0, 4], 3), ValueError, "from_row_ids: .*position 1 has 4"),
    (lambda x: RaggedTensor.from_dense(x, [1, 4]), ValueError, "from_dense: .*position 1 has 4"),
    (lambda x: RaggedTensor.from_dense(x, [1, 1], padding=0), ValueError, "from_dense: .*both"),
    (lambda x: ragged([[1], 2]), ValueError, "from_list: .*position 1 of level 0 has 2"),
    (lambda x: ragged([[1, [2]]]), ValueError, "from_list: .*position 0 of level 1 has 1"),
    (lambda x: ragged(ROWS) + ragged(ROWS[::-1]), ValueError, "add: .*row 0 has lengths 4 and 0"),
    (lambda x: ragged(ROWS) + x[0], ValueError, r"add: shape \(3,\) cannot be broadcast"),
    (lambda x: ragged(ROWS)[:, 0], IndexError, "getitem: .*only slices"),
    (lambda x: ragged(ROWS)[5], IndexError, "getitem: index 5"),
    (lambda x: ragged(ROWS).to_dense(0, [2]), ValueError, "to_dense: shape"),
    (lambda x: ragged(ROWS).to_sparse([5, 3]), ValueError, "to_sparse: .*position 0 has 4"),
    (lambda x: tw.concatenate([ragged(ROWS), x], 1), ValueError, "concatenate: shapes must match"),
    (lambda x: tw.sparse.ragged_range(0, 5, [1, 0]), ValueError, r"ragged_range: .*position 1 is \(0, 5, 0\)"),
    (lambda x: tw.sort(ragged(ROWS)), TypeError, r"sort: .*\.to_dense\(\)"),
    (lambda x: ragged(ROWS) @ x, TypeError, r"matmul: .*\.to_dense\(\)"),
    (lambda x: ragged(ROWS) * sparse(x), TypeError, r"multiply: .*\.to_dense\(\)"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
