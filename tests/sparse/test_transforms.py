"""Sparse and ragged tensors under grad, jit and vmap, in modules and in optimizers."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.errors import UnknownValueError
from tensorweft.sparse import IndexedSlices, RaggedTensor, SparseTensor
from tensorweft.testing import check_grads
from tests.sparse.test_sparse import CUBE, OF_A_CUBE, OF_MATRICES, OF_SLICES, OTHER_ROWS, ROWS, A, B
from tests.support.helpers import check, check_mistake, on_host, sample
from tests.support.sparse_helpers import check_entries, mostly_zeros, padded, slices, sparse

W = sample((6, 5), seed=7)
LISTS = [[0.5, -1.0, 2.0], [], [1.5], [0.25, 3.0]]


def dense(x):
    return x if isinstance(x, tw.Tensor) else x.to_dense()


@pytest.mark.parametrize("case", [*OF_MATRICES, *OF_A_CUBE, *(f"slices: {name}" for name in OF_SLICES)])
def test_jit_gives_what_eager_code_does(backend, case):
    if case in OF_A_CUBE:
        function, args = OF_A_CUBE[case], [sparse(CUBE)]
    elif case in OF_MATRICES:
        function, args = OF_MATRICES[case][1], [sparse(A), sparse(B)]
    else:
        function, args = OF_SLICES[case.removeprefix("slices: ")][1], [slices(ROWS), slices(OTHER_ROWS)]
    want = function(tw, *args)
    check_entries(tw.jit(lambda *args: function(tw, *args))(*args), type(want), dense(want).numpy(), 1e-5, 1e-6)


def test_one_trace_serves_every_structure_of_a_size(backend):
    traces = []

    @tw.jit
    def product(indices, values, other):
        traces.append(1)
        x = SparseTensor(indices, values, (4, 4))
        return (x + other.T) @ x

    for seed in range(3):
        indices, values = np.random.default_rng(seed).integers(0, 4, (9, 2)), sample(9, seed=seed)
        np.add.at(x := np.zeros((4, 4), np.float32), tuple(indices.T), values)
        other = np.roll(np.eye(4, dtype=np.float32), seed, 0)
        check_entries(product(indices, values, sparse(other)), SparseTensor, (x + other.T) @ x, 1e-5, 1e-6)
    assert len(traces) == 1
    indices[5, 1] = 4
    with pytest.raises(ValueError, match=r"SparseTensor: .*position 5 has"):
        product(indices, values, sparse(other)).values.numpy()


@pytest.mark.parametrize(
    ("make", "good", "bad", "pattern"),
    [
        (RaggedTensor, [0, 1, 3], [1, 1, 3], "must start at 0, but .* 1"),
        (RaggedTensor, [0, 1, 3], [0, 4, 3], "must not decrease, but position 2 has"),
        (RaggedTensor.from_row_lengths, [1, 2], [1, 1], "must add up .* make 2"),
        (RaggedTensor.from_row_lengths, [1, 2], [-1, 4], "must be from 0 to 3"),
    ],
)
def test_rows_are_checked_on_every_call(backend, make, good, bad, pattern):
    sums = tw.jit(lambda rows: make([1.0, 2, 4], rows).sum(1))
    with pytest.raises(ValueError, match=pattern):
        sums(tw.array(bad)).numpy()
    assert sums(tw.array(good)).tolist() == [1, 6]


def test_capacity(backend):
    compress, x = tw.jit(SparseTensor.from_dense), tw.array([0, 3, 0, 4, 0])
    assert compress(x).values.tolist() == [3, 4, 0, 0, 0]
    with tw.sparse.capacity(3):
        small = compress(x)
        assert (small.values.tolist(), small.indices.tolist(), small.nnz) == ([3, 4, 0], [[1], [3], [5]], 2)
        assert sparse(x + 1).nnz == 5
        with pytest.raises(ValueError, match="a result needs 5 entries, but has room for 3"):
            compress(x + 1).values.numpy()
    assert compress(x + 1).nnz == 5


def test_a_loose_bound_needs_a_capacity(backend):
    x, square = (
        SparseTensor(np.arange(3000).repeat(2).reshape(-1, 2), np.full(3000, 2), (3000, 3000)),
        tw.jit(tw.matmul),
    )
    with pytest.raises(TypeError, match=r"matmul: .*9,000,000 entries.*tw\.sparse\.capacity"):
        square(x, x)
    with tw.sparse.capacity(4000):
        assert square(x, x).trim().values.tolist() == [4] * 3000


def test_a_jitted_product_reads_nothing_back(gpu):
    x, y = sparse(A), sparse(B)
    lowered = tw.jit(lambda v: (x + y) @ v + (x * y).T.sum(0).to_dense()).lower(tw.ones(6))
    assert [node for node in lowered.graph.nodes if node.routine] == []


RAGGED = {
    "row sums": lambda x: x.sum(1),
    "row maxima": lambda x: x[[0, 3, 2, 0]].max(1),
    "row products": lambda x: x.prod(1),
    "row means": lambda x: tw.sqrt(abs(x[::2])).mean(1),
    "softmax": lambda x: tw.nn.softmax(x).to_dense(0, (4, 3)),
    "padding": lambda x: tw.concatenate([x[:, ::-1], x * x], 1).to_dense(1.0, (5, 4)),
}


@pytest.mark.parametrize("case", RAGGED)
def test_ragged_functions_have_gradients_and_can_be_jitted(backend, case):
    x, function = RaggedTensor.from_list(LISTS), RAGGED[case]
    check_grads(lambda values: function(x.with_values(values)), [x.values], order=2)
    check(tw.jit(function)(x), function(x).numpy(), 1e-5)
    gradient = tw.grad(lambda x: tw.sin(function(x)).sum())
    assert gradient(x).row_splits.tolist() == x.row_splits.tolist()
    check(tw.jit(gradient)(padded(x)).trim().values, gradient(x).values.numpy(), 1e-5, 1e-6)


DIFFERENTIABLE = {
    "sparse @ dense": lambda a, b, w: a @ w,
    "sparse @ vector": lambda a, b, w: a @ w[:, 0],
    "dense @ sparse": lambda a, b, w: w @ a,
    "sparse @ sparse": lambda a, b, w: a @ b.T,
    "a batch": lambda a, b, w: tw.stack([a, b]) @ tw.stack([w, 2 * w]),
    "union": lambda a, b, w: tw.tanh(a - 2 * b),
    "intersection": lambda a, b, w: a * b * w.T,
    "division": lambda a, b, w: a / (2 + w.T**2),
    "densifying": lambda a, b, w: tw.exp(a) * w.T + b,
    "sums": lambda a, b, w: a.sum(0) * w[:, 0] + b.mean(0),
    "extremes": lambda a, b, w: (a + b).max(1),
    "moves": lambda a, b, w: tw.concatenate([a.T.reshape(5, 6)[[4, 0, 4]], b[::-2]]),
}


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_gradients_are_the_dense_ones_at_the_stored_entries(backend, case, wrap):
    gradient = tw.grad(lambda *args: tw.sin(dense(DIFFERENTIABLE[case](*args))).sum(), (0, 1, 2))
    da, db, dw = wrap(gradient)(padded(sparse(A)), sparse(B), tw.array(W))
    want = [x.numpy() for x in gradient(A, B, W)]
    check_entries(da, SparseTensor, want[0] * (A != 0), 1e-4, 1e-5)
    check_entries(db, SparseTensor, want[1] * (B != 0), 1e-4, 1e-5)
    check(dw, want[2], 1e-4, 1e-5)


def test_second_derivatives_and_repeated_indices(backend):
    indices = [[1, 2], [0, 0], [1, 2], [2, 5]]
    check_grads(lambda values, w: tw.tanh(SparseTensor(indices, values, (3, 6)) @ w), [sample(4), W], order=2)


def test_padding_spoils_no_gradient(backend):
    gradient = tw.grad(lambda x, scale: tw.sqrt(abs(x) * scale).sum(), (0, 1))
    (dx, dscale), want = gradient(padded(sparse(A)), 2.0), gradient(sparse(A), 2.0)
    check_entries(dx, SparseTensor, want[0].to_dense().numpy(), 1e-6)
    check(dscale, want[1].numpy(), 1e-6)


def test_tangents_and_cotangents_are_sparse(backend):
    x = sparse(A)
    direction = x.with_values(tw.ones(x.nnz))
    check_entries(tw.jvp(lambda x: (x * x).T, (x,), (direction,))[1], SparseTensor, 2 * A.T)
    y, pull_back = tw.vjp(lambda x: (x * x).T, x)
    check_entries(pull_back(y)[0], SparseTensor, 2 * A**3, 1e-6)
    check_entries(tw.stop_gradient(x), SparseTensor, A)


def test_vmap(backend):
    x, vectors, arrays = sparse(A), sample((3, 6)), mostly_zeros((3, 5, 6))
    check(tw.vmap(tw.matmul, (None, 0))(x, vectors), vectors @ A.T, 1e-5, 1e-6)
    factors = sample((3, x.nnz))
    want = np.zeros((3, 5, 6), np.float32)
    want[:, A != 0] = factors
    check(tw.vmap(lambda values: x.with_values(values) @ W)(factors), want @ W, 1e-5, 1e-6)
    check(tw.vmap(lambda values: x.with_values(values).max(1).to_dense())(factors), want.max(2))
    check(tw.vmap(lambda a, v: sparse(a) @ v)(arrays, vectors), np.einsum("bij,bj->bi", arrays, vectors), 1e-5, 1e-6)
    check(tw.vmap(lambda a: (sparse(a) + x).sum(0).to_dense())(arrays), (arrays + A).sum(1), 1e-5, 1e-6)
    check(tw.jacrev(lambda v: x @ v)(vectors[0]), A)


def test_control_flow_carries_them(backend):
    @tw.jit
    def run(x, flag):
        x = tw.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, state[1] * 2), (0, x))[1]
        x, _ = tw.scan(lambda x, factor: (x * factor, None), x, tw.array([0.5, 3.0]))
        return tw.cond(flag, lambda x: -x, lambda x: x, x)

    check_entries(run(sparse(A), tw.array(True)), SparseTensor, -12 * A, 1e-6)
    check_entries(tw.grad(lambda x: tw.checkpoint(lambda x: x * x)(x).sum())(sparse(A)), SparseTensor, 2 * A)


class Propagate(tw.nn.Module):
    def __init__(self, fixed, learned):
        self.register_buffer("fixed", sparse(fixed))
        self.learned = sparse(learned)
        self.table = tw.nn.Embedding(9, 2, sparse=True)

    def forward(self, words):
        return (self.fixed + self.learned) @ self.table(words)


def test_a_module_holds_them(backend):
    model, words = Propagate(A, B), [0, 1, 2, 2, 7, 8]
    grads = tw.grad(lambda model: model(words).sum())(model)
    assert (grads.fixed, type(grads.table.weight)) == (None, IndexedSlices)
    slopes = model.table(words).sum(1).numpy() * (B != 0)
    check_entries(grads.learned, SparseTensor, slopes, 1e-5)
    tw.optim.SGD(model, lr=0.5).step(grads)
    check_entries(model.learned, SparseTensor, B - 0.5 * slopes, 1e-5, 1e-6)

    other = Propagate(A[::-1], B[:, ::-1])
    sibling = other.fixed * 1
    other.load_state_dict(model.state_dict())
    check(other(words), model(words).numpy())
    check_entries(sibling, SparseTensor, A[::-1])
    check_entries(other.to("float16").fixed, SparseTensor, A.astype(np.float16))


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("place", [np.array, tw.array])
def test_an_embedding_gives_indexed_slices(backend, place, wrap):
    def gradient(table, first, second, is_sparse):
        def loss(table):
            rows = [tw.nn.embedding(each, table, padding_idx=-3, sparse=is_sparse) for each in (first, second)]
            return tw.sin(rows[0]).sum() + (rows[1] ** 2).sum(1).sum()

        return tw.grad(loss)(table)

    args = tw.array(W), place([[4, 1], [4, 3]]), padded(RaggedTensor.from_list([[5], [], [1, 1]]))
    got = wrap(lambda *args: gradient(*args, True))(*args)
    check_entries(got, IndexedSlices, gradient(*args, False).numpy(), 1e-5)
    assert got.trim().indices.tolist() == [1, 4, 5]


def test_other_uses_of_a_table_make_its_gradient_dense(backend):
    def look_up(table, words=(2, 2)):
        return tw.nn.embedding(words, table, sparse=True).sum()

    want = np.zeros_like(W)
    want[2] = 2
    check(tw.grad(lambda table: look_up(table) + table.sum())(W), want + 1)
    check(tw.grad(lambda table: look_up(3 * table))(W), 3 * want)
    check(tw.vjp(look_up, W)[1](1.0)[0], want)
    check(tw.hessian(lambda table: look_up(table) ** 2)(W), 2 * np.multiply.outer(want, want))


BATCHES = [[1, 4, 1], [4, 0, 4], [5, 1, 5]]


@on_host
def by_torch(name, options):
    import torch

    table = torch.nn.Embedding.from_pretrained(torch.tensor(W), freeze=False, sparse=True)
    optimizer = getattr(torch.optim, name)(table.parameters(), **options)
    for words in BATCHES:
        optimizer.zero_grad()
        table(torch.tensor(words)).sin().sum().backward()
        optimizer.step()
    return table.weight.detach().numpy()


def train(name, options, wrap, batches=BATCHES, is_sparse=True):
    table = tw.nn.Embedding(6, 5, sparse=is_sparse)
    table.weight[...] = W
    optimizer = getattr(tw.optim, name)(table, **options)
    step = wrap(lambda words: optimizer.step(tw.grad(lambda table: tw.sin(table(words)).sum())(table)))
    for words in batches:
        step(tw.array(words))
    return table.weight, optimizer


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("name", "theirs"), [("SGD", "SGD"), ("Adam", "SparseAdam")])
def test_sparse_steps_are_torchs(backend, name, theirs, wrap):
    check(train(name, {"lr": 0.1}, wrap)[0], by_torch(theirs, {"lr": 0.1}), 1e-5, 1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9}), ("AdamW", {"amsgrad": True}), ("RMSprop", {"centered": True, "momentum": 0.5})],
)
def test_optimizers_touch_only_the_rows_of_the_slices(backend, name, options, wrap):
    args, used = (name, {"lr": 0.1, "weight_decay": 0.1, **options}, wrap, [[1, 4, 1], [4, 1, 4]]), [1, 4]
    (got, optimizer), want = train(*args), W.copy()
    want[used] = train(*args, is_sparse=False)[0].numpy()[used]
    check(got, want, 1e-5, 1e-6)
    slots = [x for x in optimizer.state_dict().values() if x.ndim == 2]
    assert {tuple(x.any(1).tolist()) for x in slots} == {tuple(i in used for i in range(6))}


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
def test_a_sparse_step_never_copies_the_table(fresh_gpu, wrap):
    table = tw.zeros((2**14, 64))
    optimizer = tw.optim.Adam(table)
    step = wrap(lambda words: optimizer.step(tw.grad(lambda w: tw.nn.embedding(words, w, sparse=True).sum())(table)))
    for first in range(3):
        step(tw.array([first, 9, 9]))
    assert tw.flatnonzero(table[:, 0]).tolist() == [0, 1, 2, 9]
    assert tw.memory().peak_bytes < 3.2 * table.nbytes


def test_clipping(backend):
    grads = [slices(ROWS), tw.array(W), sparse(A)]
    (clipped, norm), want = tw.optim.clip_grad_norm(grads, 1.0), np.sqrt(sum((x**2).sum() for x in (ROWS, W, A)))
    check(norm, want, 1e-5)
    check_entries(clipped[0], IndexedSlices, ROWS / want, 1e-5)
    check_entries(tw.optim.clip_grad_value(grads, 0.5)[2], SparseTensor, A.clip(-0.5, 0.5))


def test_a_jitted_division_follows_the_entries(backend):
    def normalized(x):
        return x / (x.sum(1, keepdims=True).to_dense() + 1)

    x = SparseTensor([[0, 0], [5, 5]], [1.0, 3.0], (10**5, 10**5))
    assert tw.jit(normalized)(x).values.tolist() == [0.5, 0.75]


@pytest.mark.parametrize("function", [lambda d, x: d / x, lambda d, x: x**-d, lambda d, x: tw.log(x) * d[None]])
def test_ragged_padding_spoils_no_gradient_of_another_operand(backend, function):
    x, rows = RaggedTensor.from_list([[1.0, 2.0], [], [3.0, 4.0, 5.0]]), tw.array([0, 1])
    want = tw.grad(lambda d: function(d, tw.array([1.0, 2.0])).sum())(2.0)
    check(tw.jit(tw.grad(lambda d, rows: function(d, x[rows]).sum()))(tw.array(2.0), rows), want.numpy(), 1e-6)


def test_a_number_that_takes_the_place_of_zeros_has_their_gradient(backend):
    x = sparse(A)
    assert tw.grad(lambda fill: tw.where(x != 0, x, fill).sum())(0.0).item() == (A == 0).sum()
    assert tw.grad(lambda power: (abs(x) ** power).values.sum())(2.0).item() == pytest.approx(
        (A[A != 0] ** 2 * np.log(abs(A[A != 0]))).sum(), 1e-5
    )


@pytest.mark.parametrize(
    ("name", "wrong", "pattern"),
    [
        ("x.coords.1", [0, 7], r"position 1 has \[1, 7\]"),
        ("x.coords.0", [1, 0], "sorted and distinct"),
        ("rows.row_splits", [0, 3, 2], "position 2 has 2"),
    ],
)
def test_a_module_refuses_a_structure_that_does_not_suit_it(backend, name, wrong, pattern):
    module = tw.nn.Module()
    module.register_buffer("x", eye(0))
    module.register_buffer("rows", RaggedTensor([1.0, 2.0], [0, 1, 2]))
    with pytest.raises(ValueError, match=pattern):
        module.load_state_dict({**module.state_dict(), "x.values": tw.zeros(2), name: tw.array(wrong)})
    assert (module.x.tolist(), module.rows.tolist()) == (eye(0).tolist(), [[1], [2]])


def test_writing_to_the_structure_raises(backend):
    x, rows = eye(0), RaggedTensor([1, 2], [0, 1, 2])
    for part in (x.coords[0], rows.row_splits):
        with pytest.raises(ValueError, match="read-only"):
            part[1] = 2
    assert (x.indices.tolist(), rows.tolist()) == ([[0, 0], [1, 1]], [[1], [2]])


def eye(offset, side=3):
    return SparseTensor([[0, offset], [1, 1 + offset]], [1.0, 2.0], (side, side))


MISTAKES = [
    (lambda x: tw.vmap(tw.sin)(sparse(x)), TypeError, r"vmap: args\[0\], which is mapped, cannot hold a SparseTensor"),
    (lambda x: tw.vmap(sparse)(x), TypeError, "vmap: result, which is mapped, cannot hold"),
    (lambda x: tw.jacrev(tw.sum)(sparse(x)), TypeError, "jacrev: a Jacobian cannot hold"),
    (lambda x: tw.jacrev(sparse)(x), TypeError, "jacrev: a Jacobian cannot"),
    (lambda x: tw.jacfwd(slices)(x), TypeError, "jacfwd: a Jacobian cannot hold a"),
    (lambda x: tw.scan(lambda c, row: (c, None), 0, sparse(x)), TypeError, "scan: xs cannot hold"),
    (lambda x: tw.scan(lambda c, row: (c, sparse(row)), 0, x), TypeError, "scan: y cannot hold"),
    (lambda x: tw.jit(tw.power)(sparse(x), 2), UnknownValueError, "power: whether zeros stay zero"),
    (lambda x: tw.jit(RaggedTensor.to_dense)(RaggedTensor(x, [0, 2])), UnknownValueError, "to_dense: the longest row"),
    (lambda x: tw.jit(RaggedTensor)(x, tw.array([0, 3, 2])), ValueError, "RaggedTensor: .*decrease.* position 2 has"),
    (lambda x: tw.optim.SGD(x).step(slices(x.T)), ValueError, r"SGD: the gradient .*\(3, 2\)"),
    (lambda x: tw.optim.SGD(x).step(sparse(x)), TypeError, r"SGD: .*\.to_dense\(\)"),
    (lambda x: tw.jvp(tw.sum, [eye(0)], [eye(1)]), ValueError, "jvp: a derivative .* differs at position 0"),
    (
        lambda x: tw.vjp(tw.sin, eye(0))[1](eye(0, 9)),
        ValueError,
        r"vjp: a derivative .* \(9, 9\) .* for shape \(3, 3\)",
    ),
    (lambda x: tw.optim.SGD([eye(0)]).step([eye(1)]), ValueError, "SGD: a derivative must have the structure"),
    (lambda x: tw.jit(tw.divide)(eye(0), tw.arange(3)), ValueError, "divide: .* position 0.*capacity"),
    (lambda x: padded(sparse(x * 0)).with_values([]), ValueError, r"with_values: .*trim\(\)"),
    (lambda x: tw.sparse.capacity(-1).__enter__(), ValueError, "capacity: entries must not be negative"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
