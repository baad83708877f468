import itertools
import math
import random

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, check_mistake, sample

pytestmark = pytest.mark.usefixtures("backend")

A, B = sample((2, 3, 4), "int32") >> 20, sample((3, 4), "int32", 1) >> 20


@pytest.mark.parametrize(
    ("function", "options", "arguments", "keywords"),
    [
        (lambda a, b: a if a > b else b - a, {}, (A[0], B[:, :1]), {}),
        (lambda a, *, b: (a + b, a > b), {}, (A[0, 0],), {"b": B}),
        (lambda a, table, k: a * len(table) + k[0], {"excluded": {1, "k"}}, (B, "abc"), {"k": [2]}),
        (lambda m, v: (m @ v, v.max()), {"signature": "(m,n), (n) -> (m),()"}, (A, B[:, None]), {}),
        (lambda a: (a / 2, a), {"otypes": "i?"}, (B,), {}),
        (lambda v: v[::2], {"signature": "(n)->(k)"}, (A,), {}),
    ],
)
def test_against_numpy(function, options, arguments, keywords):
    got, want = (xp.vectorize(function, **options)(*arguments, **keywords) for xp in (tw, np))
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        check(ours, theirs.astype(bool if theirs.dtype == bool else np.int32))


def test_no_elements_and_gradients():
    check(tw.vectorize(lambda v: v > 0, signature="(n)->(n)")(A[:0]), A[:0] > 0)
    assert tw.grad(lambda x: tw.vectorize(lambda v: v * v if v > 0 else -v)(x).sum())(tw.array([3.0, -2])).tolist() == [
        6,
        -1,
    ]


def test_one_call_serves_all_elements():
    calls, scale = [], tw.array(2)
    mapped = tw.vectorize(lambda a, b: calls.append(a.shape) or a * scale - b)
    with tw.profile() as seen:
        got = mapped(A[:, :1], B[:, :1])
    check(got, A[:, :1] * 2 - B[:, :1])
    assert calls == [()]
    assert len(seen.kernels) < got.size
    assert tw.grad(lambda w: tw.vectorize(lambda v: v * w)(B).sum())(1.0).item() == B.sum()


def test_functions_that_need_each_element_get_it():
    x, total, count = B[0], tw.array(0), iter(range(99))
    check(tw.vectorize(lambda v: math.gcd(v, 6))(x), np.gcd(x, 6))
    check(tw.vectorize(lambda v: v * np.asarray(v))(x), x * x)
    check(tw.vectorize(lambda v: tw.add(total, v, out=total).copy())(x), x.cumsum(dtype="int32"))
    assert total.item() == x.sum()
    assert tw.diff(tw.vectorize(lambda v: next(count))(x)).tolist() == [1, 1, 1]
    tw.random.seed(3)
    draws = [tw.random.uniform(()).item() for _ in x]
    tw.random.seed(3)
    assert tw.vectorize(lambda v: tw.random.uniform(()))(x).tolist() == draws


def counting():
    total = 0

    def function(v):
        nonlocal total
        total += 1
        return v + total

    return function


def adding(draw):
    return lambda v: v + draw()


@pytest.mark.parametrize(
    "make",
    [
        counting,
        lambda: adding(itertools.count().__next__),
        lambda: (lambda ids: lambda v: v + next(ids))(itertools.count()),
        lambda: random.seed(0) or (lambda v: v + random.randrange(9)),
        lambda: np.random.seed(0) or (lambda v: v + np.random.randint(9)),  # noqa: NPY002
        lambda: adding(random.Random(0).random),
        lambda: adding(np.random.default_rng(0).random),
        lambda: (lambda rng: lambda v: v + rng.normal())(np.random.default_rng(0)),
    ],
)
def test_pythons_state_advances_for_each_element(cpu, make):
    x = np.arange(8.0)
    check(tw.vectorize(make())(x), np.vectorize(make())(x), rtol=1e-6)


def test_arguments_stay_as_they_are_and_a_singular_matrix_raises(cpu):
    def spoil(m):
        m *= 2
        return tw.linalg.inv(m)

    x, invert = tw.array([[[2.0]], [[0.0]]]), tw.vectorize(spoil, signature="(n,n)->(n,n)")
    assert (invert(x[:1]).tolist(), x[0].item()) == ([[[0.25]]], 2)
    with pytest.raises(np.linalg.LinAlgError):
        invert(x)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.vectorize(x), TypeError, "vectorize: pyfunc must be a function"),
        (lambda x: tw.vectorize(tw.sum, signature="n->"), ValueError, "vectorize: 'n->' is not a signature"),
        (lambda x: tw.vectorize(tw.sum, signature="(n,n)->()")(x), ValueError, r"sum: shape \(2, 3\) does not end"),
        (lambda x: tw.vectorize(tw.add, signature="(n)->()")(x, x), TypeError, "add: the signature has 1 arguments"),
        (lambda x: tw.vectorize(tw.exp, signature="(n)->()")(x), ValueError, "exp: each result must have"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
