"""A lookup with sparse=True gives the same rows wherever a transform or control flow stands."""

import functools
import random

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.sparse import IndexedSlices, RaggedTensor
from tests.support.helpers import EXHAUSTIVE, check, check_mistake, on_host, sample

W = sample((9, 3), seed=7)
IDS = np.array([[[1, 4], [4, 8]], [[2, 1], [8, 5]]], np.int32)
PADDING = 8


def loss(table, ids):
    return tw.sin(tw.nn.embedding(ids, table, PADDING, sparse=True)).sum()


def wanted(ids, table=W):
    """The rows that are used, and the whole gradient."""
    counts = np.bincount(np.ravel(ids), minlength=len(W)) * (np.arange(len(W)) != PADDING)
    return np.flatnonzero(counts).tolist(), (counts[:, None] * np.cos(table)).astype(np.float32)


def check_rows(got, rows, whole):
    assert type(got) is IndexedSlices
    assert got.trim().indices.tolist() == rows
    check(got.to_dense(), whole, 1e-5, 1e-5)


def carrying(step):
    """The table is handed on in the carry."""
    return lambda table, ids: tw.scan(step, table, ids)[1].sum()


def other_row(table):
    return loss(table, [0])


# Each makes a function that adds up the same terms. These take any ids, and the next ones take away their first axis.
WHOLE = {
    "jit": tw.jit,
    "jit, captured": lambda f: lambda table, ids: tw.jit(lambda: f(table, ids))(),
    "checkpoint": tw.checkpoint,
    "cond": lambda f: lambda table, ids: tw.cond(ids.sum() >= 0, lambda: f(table, ids), lambda: other_row(table)),
    "cond, beside none": lambda f: lambda table, ids: tw.cond(ids.sum() < 0, lambda *_: 0.0, f, table, ids),
    "case": lambda f: lambda table, ids: tw.case([(ids.sum() < 0, lambda: other_row(table))], lambda: f(table, ids)),
    "a copy": lambda f: lambda table, ids: f(table.copy(), ids),
    "a copy from jit": lambda f: lambda table, ids: f(tw.jit(tw.copy)(table), ids),
    "a copy from checkpoint": lambda f: lambda table, ids: f(tw.checkpoint(tw.copy)(table), ids),
    "from cond": lambda f: lambda table, ids: f(tw.cond(tw.array(True), tw.copy, lambda x: x, table), ids),
    "from scan": lambda f: lambda table, ids: f(tw.scan(lambda x, _: (x, None), table, length=2)[0], ids),
}
BY_ROW = {
    "vmap": lambda f: lambda table, ids: tw.vmap(f, in_axes=(None, 0))(table, ids).sum(),
    "scan": lambda f: lambda table, ids: tw.scan(lambda total, row: (total + f(table, row), None), 0.0, ids)[0],
    "scan, carried": lambda f: carrying(lambda table, row: (table, f(table, row))),
    "scan, checkpoint": lambda f: carrying(tw.checkpoint(lambda table, row: (table, f(table, row)))),
    "for": lambda f: lambda table, ids: sum(f(table, row) for row in ids),
}
WRAPPERS = WHOLE | BY_ROW
GRADS = {"grad": tw.grad, "jit of grad": lambda f: tw.jit(tw.grad(f)), "grad of jit": lambda f: tw.grad(tw.jit(f))}


def nested(names):
    return functools.reduce(lambda f, name: WRAPPERS[name](f), names, loss)


@pytest.mark.parametrize("grad", GRADS)
@pytest.mark.parametrize("name", WRAPPERS)
def test_every_transform_gives_the_rows(cpu, name, grad):
    gradient = GRADS[grad](nested([name]))
    for ids in (IDS, IDS // 2 + 1):
        check_rows(gradient(tw.array(W), tw.array(ids)), *wanted(ids))


@pytest.mark.parametrize("seed", range(400 if EXHAUSTIVE else 25))
def test_random_nestings_give_the_rows(cpu, seed):
    draw = random.Random(seed)
    names = draw.choices(list(WHOLE), k=2) + draw.choices(list(BY_ROW), k=draw.randint(1, 2))
    draw.shuffle(names)
    gradient = GRADS[draw.choice(list(GRADS))](nested(names))
    check_rows(gradient(tw.array(W), tw.array(IDS)), *wanted(IDS))


BATCHES = [IDS, IDS // 2, IDS % 3 + 5]


@on_host
def by_torch():
    import torch

    table = torch.nn.Embedding.from_pretrained(torch.tensor(W), freeze=False, padding_idx=PADDING, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)
    for ids in BATCHES:
        optimizer.zero_grad()
        table(torch.tensor(ids)).sin().sum().backward()
        optimizer.step()
    return table.weight.detach().numpy()


@pytest.mark.parametrize("names", [["checkpoint", "vmap", "jit"], ["cond", "scan", "jit"]], ids=", ".join)
def test_the_update_is_torchs(backend, names):
    table = tw.array(W)
    optimizer, gradient = tw.optim.Adam(table, lr=0.1), tw.grad(nested(names))
    for ids in BATCHES:
        optimizer.step(gradient(table, tw.array(ids)))
    check(table, by_torch(), 1e-5, 1e-5)


@pytest.mark.parametrize("grad", GRADS)
@pytest.mark.parametrize("wrap", [tw.checkpoint, tw.jit])
@pytest.mark.parametrize(
    "ids", [3, [3, 8, 3], np.array([3, 1], np.uint8), np.zeros(0, np.int32), [[3], [], [1, 3]]], ids=str
)
def test_indices_of_every_kind(cpu, ids, wrap, grad):
    is_ragged = isinstance(ids, list) and isinstance(ids[0], list)
    given = RaggedTensor.from_list(ids) if is_ragged else ids
    rows, whole = wanted([each for row in ids for each in row] if is_ragged else ids)
    check_rows(GRADS[grad](wrap(lambda table: loss(table, given)))(tw.array(W)), rows, whole)
    check_rows(GRADS[grad](wrap(loss))(tw.array(W), given), rows, whole)


@pytest.mark.parametrize("grad", GRADS)
def test_indices_on_the_host_under_vmap(cpu, grad):
    def scaled(table):
        return tw.vmap(tw.checkpoint(lambda scale: scale * loss(table, [3, 1])))(tw.array([1.0, 2.0])).sum()

    check_rows(GRADS[grad](scaled)(tw.array(W)), *wanted([3, 1] * 3))


@pytest.mark.parametrize("grad", GRADS)
@pytest.mark.parametrize("ids", [[1, 6, 2], [6, 7], [2, 3]], ids=str)
def test_a_branch_that_an_example_does_not_take_touches_no_row(cpu, ids, grad):
    def one(table, i):
        return tw.cond(i < 5, lambda: loss(table, i), lambda: loss(table, i - 6))

    gradient = GRADS[grad](lambda table, ids: tw.vmap(one, in_axes=(None, 0))(table, ids).sum())
    check_rows(gradient(tw.array(W), tw.array(ids)), *wanted([i % 6 for i in ids]))


@pytest.mark.parametrize("grad", GRADS)
def test_a_dense_branch_touches_every_row_if_it_is_taken(cpu, grad):
    gradient = GRADS[grad](lambda table, flag: tw.cond(flag, table[2].sum, lambda: other_row(table)))
    table = tw.array(W)
    tw.optim.SGD(table, lr=1.0, weight_decay=0.5).step(gradient(table, tw.array(True)))
    check(table, W / 2 - (np.arange(9) == 2)[:, None], 1e-6)
    check_rows(gradient(tw.array(W), tw.array(False)), *wanted([0]))


@pytest.mark.parametrize("grad", GRADS)
@pytest.mark.parametrize("name", ["checkpoint", "vmap", "scan"])
def test_a_cast_keeps_the_rows_and_other_uses_do_not(cpu, name, grad):
    function, args, (rows, whole) = nested([name]), (tw.array(W), tw.array(IDS)), wanted(IDS)
    check_rows(GRADS[grad](lambda table, ids: function(table.astype("float64"), ids))(*args), rows, whole)
    check(GRADS[grad](lambda table, ids: function(table, ids) + table.sum())(*args), whole + 1, 1e-5, 1e-5)
    check(GRADS[grad](lambda table, ids: function(2 * table, ids))(*args), 2 * wanted(IDS, 2 * W)[1], 1e-5, 1e-5)


def test_a_table_on_another_device_keeps_its_rows(gpu):
    gradient = tw.grad(lambda table: loss(table.to_device("webgpu"), tw.array(IDS)))(tw.array(W, device="cpu"))
    assert gradient.device == "cpu"
    check_rows(gradient, *wanted(IDS))


@pytest.mark.parametrize("name", ["jit", "checkpoint", "cond", "vmap", "scan"])
def test_other_derivatives(cpu, name):
    function, table, ids = nested([name]), tw.array(W), tw.array(IDS)
    (rows, whole), second = wanted(IDS), wanted(IDS, W + np.pi / 2)[1]

    def slope(table):
        return tw.jvp(lambda table: function(table, ids), (table,), (tw.ones_like(table),))[1]

    check(tw.vjp(lambda table: function(table, ids), table)[1](1.0)[0], whole, 1e-5, 1e-5)
    check(tw.jacfwd(function)(table, ids), whole, 1e-5, 1e-5)
    check_rows(tw.grad(slope)(table), rows, second)
    check_rows(tw.grad(lambda table: tw.grad(function)(table, ids).sum())(table), rows, second)
    each = tw.vmap(lambda ids: tw.grad(function)(table, ids).to_dense())(ids)
    check(each, np.stack([wanted(ids)[1] for ids in IDS]), 1e-5, 1e-5)


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None)], ids=str)
def test_a_stack_of_tables_has_a_dense_vjp(cpu, in_axes):
    tables = np.stack([W, 2 * W])
    pull_back = tw.vjp(lambda tables: tw.vmap(loss, in_axes)(tables, tw.array(IDS)).sum(), tw.array(tables))[1]
    want = [wanted(IDS if in_axes[1] is None else IDS[i], table)[1] for i, table in enumerate(tables)]
    check(pull_back(1.0)[0], np.stack(want), 1e-5, 1e-5)


def swapping(tables):
    return tw.scan(lambda pair, _: (pair[::-1], loss(pair[0], [1])), tables, length=2)[1].sum()


MISTAKES = {
    "a gradient for each example": (
        lambda x: tw.vmap(tw.grad(loss), (None, 0))(tw.array(W), tw.array(IDS)),
        TypeError,
        "vmap: .*IndexedSlices.*to_dense",
    ),
    "a stack of tables": (
        lambda x: tw.grad(lambda tables: tw.vmap(other_row)(tables).sum())(tw.stack([W, W])),
        TypeError,
        r"grad: .*stack of shape \(2, 9, 3\)",
    ),
    "tables that change places": (
        lambda x: tw.jit(tw.grad(swapping))((tw.array(W), tw.array(W))),
        TypeError,
        "scan: .*keep its place",
    ),
    "an id out of range": (
        lambda x: tw.grad(nested(["vmap", "jit"]))(tw.array(W), tw.array([1, 9])),
        IndexError,
        ".*id 9 is out of range",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes(cpu, name):
    check_mistake(*MISTAKES[name])


class Tables(tw.nn.Module):
    def __init__(self):
        self.first, self.second = (tw.nn.Embedding(9, 3, sparse=True) for _ in range(2))
        self.first.weight[...] = self.second.weight[...] = W

    def forward(self, ids):
        return tw.sin(tw.cond(ids.min() > 0, self.first, self.second, ids)).sum()


OF_MODULES = {
    "plain": lambda model, ids: model(ids),
    "jit": lambda model, ids: tw.jit(model)(ids),
    "jit, passed": tw.jit(lambda model, ids: model(ids)),
    "checkpoint": lambda model, ids: tw.checkpoint(model)(ids),
    "vmap": lambda model, ids: tw.vmap(model)(ids).sum(),
    "vmap, passed": lambda model, ids: tw.vmap(lambda model, row: model(row), (None, 0))(model, ids).sum(),
}


@pytest.mark.parametrize("grad", GRADS)
@pytest.mark.parametrize("name", OF_MODULES)
def test_an_embedding_that_is_not_used_has_no_rows(cpu, name, grad):
    ids = IDS % PADDING + 1
    grads = GRADS[grad](OF_MODULES[name])(model := Tables(), tw.array(ids))
    check_rows(grads.first.weight, *wanted(ids))
    check_rows(grads.second.weight, [], 0 * W)
    tw.optim.AdamW(model).step(tw.optim.clip_grad_norm(grads, 1.0)[0])
    check(model.second.weight, W)
