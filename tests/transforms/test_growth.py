"""Gradients of loops over rows take linear time, which shows in the bytes that they move."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, sample


def read(x):
    return sum((row**2).sum() for row in x)


def read_by_tensors(x):
    return sum((x[i] ** 2).sum() for i in tw.arange(len(x)))


def read_in_a_scan(x):
    return tw.scan(lambda total, i: (total + (x[i] ** 2).sum(), None), 0.0, tw.arange(len(x)))[0]


def written(x):
    """Each step's rule keeps the row before, which must not be a view of what is being filled."""
    out = tw.zeros(x.shape)
    for i in range(1, len(x)):
        out[i] = out[i - 1] * x[i] + 1
    return out.sum()


def written_in_a_scan(x):
    out, _ = tw.scan(lambda out, i: (out.at[i].set(x[i] ** 2), None), tw.zeros(x.shape), tw.arange(len(x)))
    return out.sum()


def gradient_of_written(x):
    out, dx, dy = np.zeros(x.shape), np.zeros(x.shape), np.ones(x.shape[1])
    for i in range(1, len(x)):
        out[i] = out[i - 1] * x[i] + 1
    for i in range(len(x) - 1, 0, -1):
        dx[i], dy = dy * out[i - 1], 1 + dy * x[i]
    return dx.astype(np.float32)


CASES = {
    "reading": (tw.grad(read), lambda x: 2 * x),
    "reading, under jit": (tw.jit(tw.grad(read)), lambda x: 2 * x),
    "reading by tensors": (tw.grad(read_by_tensors), lambda x: 2 * x),
    "reading, to second order": (tw.grad(lambda x: (tw.grad(read)(x) ** 2).sum()), lambda x: 8 * x),
    "writing": (tw.grad(written), gradient_of_written),
    "writing, under jit": (tw.jit(tw.grad(written)), gradient_of_written),
    "reading in a scan": (tw.jit(tw.grad(read_in_a_scan)), lambda x: 2 * x),
    "writing in a scan": (tw.jit(tw.grad(written_in_a_scan)), lambda x: 2 * x),
}


@pytest.mark.parametrize("name", CASES)
def test_four_times_the_rows_move_four_times_the_bytes(backend, name):
    (function, expected), moved = CASES[name], []
    for rows in (12, 48):
        x = tw.array(data := sample((rows, 64)) / 2)
        with tw.profile() as profile:
            got = function(x)
        check(got, expected(data), rtol=1e-5, atol=1e-5)
        check(x, data)
        moved.append(sum(each.nbytes for each in profile.times))
    assert moved[1] < 5 * moved[0]


def test_rows_that_repeat_or_are_out_of_range_are_added_in_place(backend):
    table, indices, weights = sample((64, 3, 64)), np.array([5, -59, 63, 99, 5, 0]), sample((6, 3, 64), seed=1)
    want = np.ones((64, 3, 64))
    np.add.at(want, np.delete(indices, 3), np.delete(weights, 3, 0))
    loss = lambda x: (x.at[indices].get(mode="fill", fill_value=0) * weights).sum() + x.sum()  # noqa: E731
    for function in (tw.grad(loss), tw.jit(tw.grad(loss))):
        check(function(table), want.astype(np.float32), atol=1e-6)


def test_writing_in_place_spares_copies_residuals_and_cotangents(backend):
    def f(x):
        y = x * 1
        before, square = y.copy(), y * y
        y[0] = 7
        kept = y * y
        y[1] = x[2]
        return before + square + kept + y

    x, dy = tw.array([1.0, 2.0, 3.0]), tw.array([1.0, 10.0, 100.0])
    y, pull_back = tw.vjp(f, x)
    assert y.tolist() == [58, 13, 24]
    for _ in range(2):
        assert pull_back(dy)[0].tolist() == [3, 90, 1410]
    assert (x.tolist(), dy.tolist()) == ([1, 2, 3], [1, 10, 100])


def test_the_gradient_of_a_jitted_formula_stores_none_of_its_steps(gpu):
    def formula(x):
        return 0.5 * x * (1 + tw.tanh(0.8 * (x + 0.04 * x * x * x)))

    x, jitted = tw.array(sample((64, 64))), tw.jit(formula)
    before = tw.memory().live_bytes
    y, pull_back = tw.vjp(jitted, x)
    assert tw.memory().live_bytes - before == y.nbytes
    with tw.profile() as profile:
        (got,) = pull_back(y)
    check(got, tw.grad(lambda x: (formula(x) ** 2).sum() / 2)(x.to_device("cpu")).numpy(), rtol=1e-5, atol=1e-6)
    assert profile.dispatches == 1
