"""Data in tensors that NumPy would refuse: it raises at once on cpu, and on the GPU by the next read."""

import asyncio
import gc
import re
import reprlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import IN_PAGE, NAN, check, needs_threads, on_host, with_tiny_limits

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


def assigned(x, key):
    x = x.copy()
    x[key] = -1
    return x


# A function of TABLE and a vector, a vector that it takes, one that it refuses, and the start of the error.
CASES = {
    "index": (lambda x, i: x[i], [2, -3], [0, 3], "IndexError: getitem: index 3 .* axis 0 of length 3"),
    "second index": (lambda x, i: x[i * 0, i], [3, -4], [1, -5], "IndexError: getitem: index -5 .* axis 1 of length 4"),
    "take": (lambda x, i: x.take(i), [11, 0], [12, 0], "IndexError: take: index 12 .* length 12"),
    "take_along_axis": (lambda x, i: tw.take_along_axis(x[:2], i[:, None]), [3, 0], [4, 0], "IndexError: .* index 4"),
    "assignment": (assigned, [2, 0], [0, 7], "IndexError: setitem: index 7"),
    "at.add": (lambda x, i: x.at[i].add(1), [2, 2], [2, 3], "IndexError: add: index 3"),
    "at.max": (lambda x, i: x.at[:, i].max(5), [2, 2], [2, 4], "IndexError: max: index 4"),
    "embedding": (lambda x, i: tw.nn.embedding(i, x), [2, 0], [2, 3], "IndexError: embedding: id 3 .* of 3 rows"),
    "negative id": (lambda x, i: tw.nn.embedding(i, x), [2, 0], [-1, 0], "IndexError: embedding: id -1"),
    "label": (lambda x, i: tw.nn.cross_entropy(x[:2], i), [3, -100], [4, -100], "IndexError: cross_entropy: target 4"),
    "negative label": (lambda x, i: tw.nn.nll_loss(x[:2], i), [3, 0], [0, -1], "IndexError: nll_loss: target -1"),
    "binary label": (lambda x, i: tw.nn.binary_cross_entropy(x[0, :2] / 4, i), [1, 0], [1, -1], "ValueError: .* -1"),
    "choose": (lambda x, i: i.choose(x[:, :2]), [2, 0], [-1, 0], "ValueError: choose: x holds -1"),
    "permutation": (lambda x, i: x[0, tw.invert_permutation(i)], [1, 0], [1, 1], "ValueError: invert_permutation: "),
    "sorter": (lambda x, i: x[0, tw.searchsorted(x[0, :2], 1, sorter=i)], [0, 1], [0, 2], "ValueError: searchsorted"),
    "power": (lambda x, i: x[0, :2] * (i * 0 + 2) ** i, [0, 3], [1, -2], "ValueError: power: .* holds -2"),
    "quantile": (lambda x, i: tw.quantile(x, i / 4), [0, 4], [1, 5], "ValueError: quantile: .* holds 1.25"),
    "edges": (lambda x, i: x[0, :1] * tw.histogram(x, i)[0], [1, 5], [5, 1], "ValueError: histogram: the edges"),
    "range": (lambda x, i: x[0] * tw.histogram(1 / i, 4)[0], [1, 5], [0, 1], "ValueError: histogram: .* holds inf"),
    "sum": (lambda x, i: x * i.sum(), [2**30, 5], [2**30, 2**30], 'OverflowError: sum: the sum 2147483648 .*"int64"'),
}
WAYS = {
    "eager": lambda f: f,
    "jit": tw.jit,
    "grad": lambda f: tw.grad(lambda x, i: f(x, i).sum()),
    "jit of grad": lambda f: tw.jit(tw.grad(lambda x, i: f(x, i).sum())),
    "vmap": lambda f: lambda x, i: tw.vmap(f, (None, 0))(x, i[None])[0],
}


def failure(function, *args):
    with pytest.raises((IndexError, OverflowError, ValueError)) as caught:
        function(*args).numpy()
    return f"{caught.type.__name__}: {caught.value}"


def check_refusal(name, way):
    function, good, bad, pattern = CASES[name]
    x, transformed = tw.array(TABLE), WAYS[way](function)
    before = transformed(x, tw.array(good)).numpy()
    for _ in range(2):
        assert re.match(pattern, failure(transformed, x, tw.array(bad)))
    check(transformed(x, tw.array(good)), before)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_refusals_on_cpu(cpu, name, way):
    check_refusal(name, way)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, "eager") for name in CASES),
        *((name, "jit of grad") for name in ("index", "label", "sum")),
        ("negative id", "jit"),
        ("take", "jit"),
    ],
)
def test_refusals_on_the_gpu(gpu, name, way):
    check_refusal(name, way)


def test_cpu_raises_at_once_and_writes_nothing(cpu):
    x = tw.zeros(3)
    with pytest.raises(IndexError):
        x[tw.array([0, 3])] = 1
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_an_index_is_reported_whole(backend, dtype):
    for index in {np.iinfo(dtype).min, np.iinfo(dtype).max} - {0}:
        assert f"index {index} is" in failure(tw.take, tw.ones(3), tw.array([1, index], dtype))


@with_tiny_limits
def test_the_last_of_many_indices(backend):
    indices = np.zeros(9001, np.int32)
    indices[-1] = 5
    assert "index 5 is" in failure(tw.take, tw.ones(3), tw.array(indices))


def test_numpy_indices_that_are_passed_to_jit(backend):
    x, function = tw.array(TABLE), tw.jit(lambda x, i: x[i] + tw.take(x, i, 0))
    check(function(x, np.array([2])), 2 * TABLE[[2]])
    assert "index 3 is" in failure(function, x, np.array([3]))


def test_constant_indices_fail_on_every_call(backend):
    function = tw.jit(lambda x: x[tw.arange(4)])
    assert all("index 3 is" in failure(function, tw.ones(3)) for _ in range(3))


@pytest.mark.parametrize(("length", "step"), [(2, 1), (3, 2), (1, 1), (-2, -1), (-3, -2)])
def test_a_traced_slice_is_numpys_or_an_error(cpu, length, step):
    array, function = np.arange(5, dtype=np.int32), tw.jit(lambda x, i: x[i : i + length : step])
    for start in range(-9, 9):
        want = array[start : start + length : step]
        for given in (start, tw.array(start)):
            if len(want) == len(range(0, length, step)) and want[0] == start % 5 and -5 <= start < 5:
                check(function(tw.array(array), given), want)
            else:
                assert failure(function, tw.array(array), given).startswith("IndexError")


def test_an_unsigned_offset_does_not_count_from_the_end(cpu):
    assert failure(tw.jit(lambda x, i: x[i : i + 2]), tw.ones(5), tw.array(2**64 - 3, "uint64")).startswith("Index")


def test_a_late_error_names_the_op_of_a_sparse_tensor(cpu):
    x = tw.sparse.SparseTensor.from_dense(TABLE)
    assert failure(tw.jit(lambda x, i: x[i].sum()), x, tw.array(7)).startswith("IndexError: getitem: index 7")


def test_a_late_error_names_the_op_of_a_graph(cpu):
    i = tw.graph.placeholder("int32", (1,))
    with pytest.raises(IndexError, match=r"^take: index 5"):
        tw.graph.Session().run(tw.take(tw.ones(2), i), {i: [5]})


def test_a_write_past_the_end_of_a_cache_changes_nothing(backend):
    cache = tw.zeros(4)

    @tw.jit
    def append(i):
        cache[i : i + 2] = 1
        return i + 2

    assert append(tw.array(0)).item() == 2
    assert "a slice of 2 from index 3 must lie within axis 0 of length 4" in failure(append, tw.array(3))
    assert cache.tolist() == [1, 1, 0, 0]


# Modes


@on_host
def in_jax(mode, method, key):
    import jax.numpy as jnp

    place = jnp.array(TABLE).at[key]
    return np.asarray(place.get(mode=mode) if method == "get" else getattr(place, method)(20.0, mode=mode))


@pytest.mark.parametrize("mode", ["clip", "fill", "drop"])
@pytest.mark.parametrize("method", ["get", "set", "add", "max"])
def test_the_modes_of_at_are_jaxs(backend, mode, method):
    def ours(key):
        place = tw.array(TABLE).at[key]
        return place.get(mode=mode) if method == "get" else getattr(place, method)(20.0, mode=mode)

    indices = np.int32([1, -1, 4, -9, 9])
    for key in (7, (1, -8), (slice(None), indices), (indices, indices[::-1])):
        check(ours(key), want := in_jax(mode, method, key))
    check(ours(tuple(map(tw.array, key))), want)


@pytest.mark.parametrize("form", [list, np.int64, lambda each: tw.array(each, "int8")])
def test_the_modes_of_take(backend, form):
    x, indices = tw.array(TABLE), [1, -1, 4, -9]
    for mode in ("clip", "wrap"):
        check(tw.take(x, form(indices), 1, mode=mode), np.take(TABLE, indices, 1, mode=mode))
    check(x.at[:, form(indices)].get(mode="wrap"), np.take(TABLE, indices, 1, mode="wrap"))
    check(tw.take(x[0], form(indices), mode="fill"), np.float32([1, 3, NAN, NAN]))
    check(tw.take(x, form([3, 0]), 0, mode="fill", fill_value=7), np.float32([[7] * 4, TABLE[0]]))
    check(tw.grad(lambda x: tw.take(x, form(indices), mode="fill").sum())(x[0]), np.float32([0, 1, 0, 1]))


def test_default_fillers_are_jaxs(cpu):
    got = [tw.take(tw.zeros(1, dtype), 1, mode="fill").item() for dtype in ("int8", "uint8", "bool")]
    assert got == [-128, 255, True]
    with pytest.raises(ValueError, match="take: fill_value has no use"):
        tw.take([1], 1, fill_value=0)


# What is not taken


def guarded(x, i):
    return tw.cond(i < 3, lambda: x[i[None]][0, 0], lambda: x[0, 0] - 1)


def walk(x, i):
    return tw.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, x[state[0], 0]), (i, x[0, 0]))[1]


def nested(x, i):
    return tw.cond(i < 3, lambda: tw.cond(i > 0, lambda: x[i, 0], lambda: x[i + 2, 0]), lambda: x[0, 0] - 1)


@pytest.mark.parametrize(("function", "want"), [(guarded, [4, -1]), (walk, [8, 0]), (nested, [4, -1])])
def test_a_branch_or_step_that_is_not_taken_raises_nothing(backend, function, want):
    x, jitted, mapped = tw.array(TABLE), tw.jit(function), tw.vmap(function, (None, 0))
    assert [jitted(x, tw.array(i)).item() for i in (1, 7)] == want
    assert mapped(x, tw.array([1, 7])).tolist() == want
    assert mapped(x, tw.array([7, 9])).tolist() == [want[1]] * 2
    assert failure(mapped, x, tw.array([7, -9])).startswith("IndexError")


def test_what_is_not_taken_under_other_transforms(cpu):
    x, indices = tw.array(TABLE), tw.array([[7, 9], [1, 7]])
    mapped = tw.vmap(tw.vmap(guarded, (None, 0)), (None, 0))
    assert tw.jit(mapped)(x, indices).tolist() == [[-1, -1], [4, -1]]
    assert tw.grad(lambda x: mapped(x, indices).sum())(x)[:, 0].tolist() == [3, 1, 0]
    assert tw.jit(lambda i, flag: tw.cond(flag, lambda: x[i], lambda: x[0]))(9, tw.array(False))[1].item() == 1


@pytest.mark.parametrize("branch", [lambda x, n: x**n, lambda x, n: tw.quantile(x, n).astype(int) + x])
def test_a_number_that_jit_is_passed_is_checked_only_in_a_branch_that_is_taken(cpu, branch):
    x, function = tw.array([1, 2]), tw.jit(lambda x, n, flag: tw.cond(flag, lambda: branch(x, n), lambda: x))
    assert function(x, -1, tw.array(False)).tolist() == [1, 2]
    assert function(x, 1, tw.array(True)).tolist() == branch(x, 1).tolist()
    assert failure(function, x, -1, tw.array(True)).startswith("ValueError")


# The GPU's status words


def bad_take():
    return tw.ones(3)[tw.array([3])]


def test_no_op_waits_and_the_error_names_the_line(gpu, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "start_read", lambda *_: pytest.fail("an op read from the GPU"))
        y, line = tw.nn.embedding(tw.array([7]), tw.ones((5, 2))), sys._getframe().f_lineno
        tw.jit(tw.linalg.inv)(tw.eye(2) + y[0])
    with pytest.raises(IndexError, match=rf"^embedding: id 7 .* 5 rows.*test_bad_data.py:{line}\."):
        tw.nonzero(y)  # which reads, but is not to blame
    tw.synchronize()


def test_the_first_failure_is_raised_once_by_any_read(gpu):
    for read in (tw.synchronize, lambda: tw.ones(2).tolist(), lambda: tw.ones(2).to_device("cpu")):
        bad_take(), tw.ones(3)[tw.array([9])]
        with pytest.raises(IndexError, match="index 3 is"):
            read()
        read()


def test_a_repr_whose_error_is_swallowed_hides_nothing(gpu):
    y = bad_take()
    assert reprlib.repr(y).startswith("<Tensor")
    assert tw.ones(1).tolist() == [1]
    with pytest.raises(IndexError):
        y.numpy()


def test_a_singular_matrix_under_jit(backend):
    assert "LinAlgError: solve: " in failure(tw.jit(tw.linalg.solve), tw.ones((2, 2)), tw.ones(2))


def test_checks_of_a_gather_cost_no_dispatch_and_no_memory(gpu):
    x, labels = tw.ones((4, 3)), tw.array([0, 1, 2, 0])
    twice = tw.jit(lambda x, i: x[i] + x.T[:, i].T)
    twice(x, labels).numpy()
    gc.collect()
    live = tw.memory().live_bytes
    with tw.profile(timed=False) as profile:
        twice(x, labels)
    assert (profile.kernels.count("Assert"), profile.dispatches, tw.memory().live_bytes) == (1, 2, live)
    tw.synchronize()
    assert not gpu.statuses.pending


@needs_threads
def test_a_failure_stays_in_its_thread_unless_another_uses_the_result(gpu):
    shared = tw.ones(3) * 2
    with ThreadPoolExecutor(1) as worker:
        worker.submit(lambda: shared[tw.array([3])]).result()
        assert (shared + 1).tolist() == [3, 3, 3]
        tw.synchronize()
        with pytest.raises(IndexError):
            worker.submit(tw.synchronize).result()

        for use in (lambda y: y, lambda y: y + 1, tw.jit(lambda y: y + 1)):
            y = worker.submit(lambda: bad_take() * 2).result()
            assert shared.tolist() == [2, 2, 2]
            with pytest.raises(IndexError):
                use(y).numpy()
            assert worker.submit(shared.tolist).result() == [2, 2, 2]


@needs_threads
def test_constants_and_random_streams_pass_no_failure_on(gpu):
    x, generator = tw.ones(3), tw.random.default_rng(0)
    with_constant, with_draw = tw.jit(lambda: x + tw.arange(3.0).cumsum()), tw.jit(lambda: tw.random.uniform(3))
    with ThreadPoolExecutor(1) as worker:
        for shared in (with_constant, with_draw, lambda: tw.random.uniform(3), lambda: generator.random(3)):
            worker.submit(generator.random).result(), worker.submit(tw.random.uniform).result()
            y, _ = worker.submit(lambda shared=shared: (bad_take(), shared())).result()
            assert shared().numpy().shape == (3,)
            with pytest.raises(IndexError):
                worker.submit(y.numpy).result()


@needs_threads
def test_a_thread_that_never_reads_leaves_no_status(gpu):
    tw.synchronize()
    with ThreadPoolExecutor(1) as worker:
        worker.submit(lambda: bad_take().shape).result()
    gc.collect()
    tw.memory()  # which takes back the buffers
    assert not gpu.statuses.pending


def test_a_failure_stays_in_its_task(gpu):
    async def work(index):
        y = tw.ones(3)[tw.array([index])]
        await asyncio.sleep(0)
        return (await y.read()).tolist()

    async def all_three():
        return await asyncio.gather(work(0), work(3), work(1), return_exceptions=True)

    async def unread():
        return bad_take()

    if IN_PAGE:
        from pyodide.ffi import run_sync as run
    else:
        run = asyncio.run
    first, second, third = run(all_three())
    assert (first, type(second), third) == ([1], IndexError, [1])
    kept = run(unread())
    with pytest.raises(IndexError):
        tw.synchronize()
    assert kept.shape == (1,)
