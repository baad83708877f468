"""Indices that are traced or batched, and the effects of traced code."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import NAN, check, check_mistake, sample

pytestmark = pytest.mark.usefixtures("cpu")

DATA = sample((8, 6, 5))
KEYS = {
    "row": lambda i: i,
    "from the end": lambda i: (..., -i),
    "element": lambda i: (i, i + 1, 2),
    "window": lambda i: np.s_[i : i + 3],
    "block": lambda i: np.s_[i * 2 : (i + 1) * 2],
    "strided": lambda i: np.s_[:, i - 2 : i + 2 : 2],
    "backwards": lambda i: np.s_[i + 2 : i - 1 : -1],
    "empty": lambda i: np.s_[i : i - 1],
    "two windows": lambda i: np.s_[i : i + 2, None, ::2, i - 1 : i + 1],
    "with a static row": lambda i: np.s_[3, :, i : i + 1],
    "with an array": lambda i: np.s_[i : i + 2, [4, 0], 1:],
    "row with an array": lambda i: np.s_[i, :, [4, 0]],
}
OFFSETS = [int, np.int64, tw.array, lambda i: tw.array(i, "int8")]


def written(x, key):
    x[key] = 100
    x[key] += x[key] * np.arange(x[key].size, dtype=np.float32).reshape(x[key].shape)
    return x


@pytest.mark.parametrize("name", KEYS)
def test_a_moving_key_reads_and_writes_without_retracing(name):
    key, traces = KEYS[name], []

    @tw.jit
    def read_and_write(x, i):
        traces.append(name)
        before = x[key(i)].copy()
        written(x, key(i))
        return before

    for offset in OFFSETS:
        for i in (2, 3):
            x = tw.array(DATA)
            check(read_and_write(x, offset(i)), DATA[key(i)])
            check(x, written(DATA.copy(), key(i)))
    assert len(traces) == len(OFFSETS)


@pytest.mark.parametrize("name", KEYS)
def test_a_batched_key(name):
    key, at, stack = KEYS[name], tw.array([3, 2]), np.stack([DATA, -DATA])
    for wrap in (tw.vmap, lambda f: tw.jit(tw.vmap(f))):
        check(wrap(lambda i: tw.array(DATA)[key(i)])(at), [DATA[key(3)], DATA[key(2)]])
        got = wrap(lambda x, i: written(x.copy(), key(i)))(tw.array(stack), at)
        check(got, [written(DATA.copy(), key(3)), written(-DATA, key(2))])


def through_views(x, i):
    x[i][1] = 5
    x[2][i][i] = 6
    window = x[i : i + 2]
    corner, element = window[:, :2][0], x[i, 1, 1]
    window += 1
    corner *= 2
    window[1, [0, 2]] = 7
    x[...] += 10
    i += 1
    window[0, i] = 8
    return window, corner, element


def test_writes_go_through_windows_both_ways(backend):
    x, array = tw.array(DATA), DATA.copy()
    for got, want in zip(tw.jit(through_views)(x, tw.array(3)), through_views(array, 3), strict=True):
        check(got, want, rtol=1e-6)
    check(x, array, rtol=1e-6)


def test_with_a_mode_what_is_out_of_range_reads_a_filler_and_writes_nothing():
    @tw.jit
    def swap(x, i):
        old = x.at[i : i + 2].get(mode="fill", fill_value=0)
        x[...] = x.at[i : i + 2].set(9, mode="drop")
        return old, x.at[i + 1].get(mode="fill", fill_value=0)

    x = tw.array([1, 2, 3])
    assert [each.tolist() for each in swap(x, tw.array(2, "uint32"))] == [[3, 0], 0]
    assert [each.tolist() for each in swap(x, tw.array(2**32 - 2, "uint32"))] == [[0, 0], 0]
    assert x.tolist() == [1, 2, 9]


def test_a_cache_is_written_in_place(backend):
    cache = tw.zeros((2, 1000, 64))

    @tw.jit
    def store(i, row):
        cache[1, i : i + 1] = row

    storage = id(cache._value.storage)
    for i in range(3):
        store(i, tw.full(64, i + 1.0))
        assert id(cache._value.storage) == storage
    assert cache[:, :4, 0].tolist() == [[0, 0, 0, 0], [1, 2, 3, 0]]


def test_gradients_of_windows():
    def loss(x, i):
        x[i : i + 2] *= x[i - 1]
        return x.sum()

    assert tw.jit(tw.grad(loss))(tw.array([2.0, 3.0, 4.0, 5.0]), 1).tolist() == [8, 2, 2, 1]


FUNCTIONS = {
    "slice": lambda x, i: tw.slice(x, [i, 1, 0], [2, 3, -1]),
    "slice from a vector": lambda x, i: tw.slice(x, tw.stack([i, i - 1, i]), [2, 3, 1]),
    "strided_slice": lambda x, i: tw.strided_slice(x, [i, i], [i + 4, 0], [2, 1], shrink_axis_mask=2),
    "narrow": lambda x, i: x.narrow(1, i, 2),
    "ranges": lambda x, i: x.slice([(1, 3), (i, i + 2)]),
    "slice_assign": lambda x, i: x.slice_assign([slice(i, i + 2)], x[:2]),
    "at": lambda x, i: x.at[i : i + 2].add(1).at[i].max(0).at[:, i].set(3).at[i, [0, 0]].add(1),
    "flat": lambda x, i: x.flat[i],
    "roll": lambda x, i: tw.roll(tw.roll(x, (i, -1), (0, 2)), -9 * i),
    "arange": lambda x, i: tw.arange(i, i + 5, 2),
    "triangles": lambda x, i: tw.tril(x, i) + tw.triu(x, -i) + tw.eye(6, 5, i) + tw.tri(6, 5, i),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_with_an_offset(name):
    function, x = FUNCTIONS[name], tw.array(DATA)
    jitted, wanted = tw.jit(function), [function(x, 2), function(x, 3)]
    for i, want in zip((2, 3), wanted, strict=True):
        check(jitted(x, i), want)
        check(jitted(x, tw.array(i)), want)
    check(tw.vmap(function, (None, 0))(x, tw.array([2, 3])), tw.stack(wanted))


@pytest.mark.parametrize("key", [lambda i: slice(i), lambda i: slice(i, 3), lambda i: slice(i, 2 * i)])
def test_a_length_that_is_not_constant(key):
    pattern = r"getitem: .*test_dynamic_slice.py:\d+ .*x\[i : i \+ n\]"
    for function, i in (tw.jit, 1), (tw.jit, tw.array(1)), (lambda f: tw.vmap(f, (None, 0)), tw.array([1, 2])):
        with pytest.raises(TypeError, match=pattern):
            function(lambda x, i: x[key(i)])(tw.ones(4), i)


def test_other_mistakes():
    check_mistake(lambda x: tw.jit(lambda i: x[i : i + 1 : 0])(1), ValueError, "getitem: a slice")
    check_mistake(lambda x: tw.jit(lambda i: x[i : i + 1])(0.5), TypeError, "getitem: each bound")
    check_mistake(lambda x: tw.jit(lambda i: x[:0][i])(1), IndexError, "getitem: index")


def test_printing_happens_on_every_call_in_order(backend, capsys):
    def noisy(x, scale):
        tw.debug.print(x, message="first")
        x *= scale
        tw.debug.print(x, [{"x": [x.sum().astype("int32")]}, "by", scale], "then")

    outputs = []
    for function in (noisy, tw.jit(noisy)):
        function(tw.ones(2), 2.0)
        function(tw.ones(2), 0.1)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert outputs[0].startswith("first [1. 1.]\nthen {'x': [Tensor(4, ")


def test_printing_for_each_example(capsys):
    def show(x, y):
        return tw.debug.print(x, [x, y], "at") * y

    nested = tw.vmap(tw.vmap(tw.grad(show), (None, 0)), (0, None))
    for function in (nested, tw.jit(nested)):
        assert function(tw.array([1.0, 2.0]), tw.array([3, 4])).tolist() == [[3, 4], [3, 4]]
        assert capsys.readouterr().out.splitlines() == ["at 1. 3", "at 1. 4", "at 2. 3", "at 2. 4"]


CHECKS = {
    "assert_equal": (
        lambda x: tw.debug.assert_equal(x, np.eye(2), [x[0]], message="m"),
        AssertionError,
        [[1, 0], [2, 1]],
    ),
    "check_numerics": (lambda x: tw.debug.check_numerics(x, "m"), FloatingPointError, [[1, NAN], [0, 1]]),
    "solve": (lambda x: tw.linalg.solve(x, x[0]), np.linalg.LinAlgError, [[1, 1], [1, 1]]),
    "inv": (tw.linalg.inv, np.linalg.LinAlgError, [[1, 1], [1, 1]]),
    "cholesky": (tw.linalg.cholesky, np.linalg.LinAlgError, [[1, 0], [0, -1]]),
}


@pytest.mark.parametrize("name", CHECKS)
def test_checks_raise_as_in_eager_even_if_their_result_is_unused(name):
    checked, kind, rows = CHECKS[name]

    def total(x):
        with tw.name_scope("block"):
            checked(x)
        return x.sum()

    good, bad = tw.eye(2), tw.array(rows, "float32")
    with pytest.raises(kind) as eager:
        total(bad)
    for function in (tw.jit(total), tw.jit(tw.grad(total))):
        function(good)
        with pytest.raises(kind) as caught:
            function(bad)
        assert str(caught.value) == str(eager.value)
    for function in (tw.vmap(total), tw.jit(tw.vmap(tw.grad(total)))):
        function(tw.stack([good, good]))
        with pytest.raises(kind) as caught:
            function(tw.stack([good, bad]))
        assert str(caught.value) == str(eager.value)
