import numpy as np
import pytest
from helpers import check, check_mistake, sample

import tensorweft as tw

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
