"""The products that are lowered to matmul, einsum among them."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    EPSILON,
    INF,
    check,
    check_mistake,
    rounded,
    sample,
    strided_views,
    widened,
)

EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "ba,ac": [(2, 3), (3, 4)],
    "aB": [(2, 3)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "iii,ij->j": [(2, 2, 2), (2, 3)],
    "i,j": [(2,), (3,)],
    ",i->": [(), (3,)],
    "": [()],
    "bhqd, bhkd -> bqhk": [(2, 3, 4, 5), (2, 3, 2, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...i->...": [(2, 3, 2)],
    "ij,ij->i": [(3, 1), (1, 4)],
    "ij,kl->ik": [(2, 3), (4, 2)],
    "ij,jk->ki": [(2, 0), (0, 3)],
    "ij,ij->j": [(0, 2), (1, 2)],
    "ia,ib,ic->abc": [(3, 2), (3, 4), (3, 2)],
    "ab,bc,cd,de,ef,fg,gh,hi,ij,ja": [(2, 2)] * 10,
}
PRODUCTS = {
    "dot": (lambda xp, a, b: xp.dot(a, b), (2, 3, 4), (4, 2)),
    # Newer NumPy warns of this case.
    "dot of stacks": (lambda xp, a, b: np.inner(a, b.mT) if xp is np else xp.dot(a, b), (2, 3, 4), (5, 4, 2)),
    "dot of vectors": (lambda xp, a, b: xp.dot(a, b), (4,), (4,)),
    "dot with a number": (lambda xp, a, b: xp.dot(a, b), (), (2, 3)),
    "vdot": (lambda xp, a, b: xp.vdot(a, b), (2, 3), (3, 2)),
    "inner": (lambda xp, a, b: xp.inner(a, b), (2, 4), (3, 1, 4)),
    "outer": (lambda xp, a, b: xp.outer(a, b), (2, 2), (3,)),
    "linalg.outer": (lambda xp, a, b: xp.linalg.outer(a, b), (2,), (3,)),
    "tensordot": (lambda xp, a, b: xp.tensordot(a, b), (2, 3, 4), (3, 4, 5)),
    "tensordot of no axes": (lambda xp, a, b: xp.tensordot(a, b, 0), (2,), (3, 1)),
    "tensordot of pairs": (lambda xp, a, b: xp.tensordot(a, b, ([-1, 0], [0, 2])), (2, 3, 4), (4, 5, 2)),
    "vecdot": (lambda xp, a, b: xp.vecdot(a, b, axis=-2), (2, 3, 1), (3, 4)),
    "kron": (lambda xp, a, b: xp.kron(a, b), (2, 3), (2, 1, 2)),
    "cross": (lambda xp, a, b: xp.cross(a, b, 0, -1, 1), (3, 4), (2, 1, 3)),
    "linalg.cross": (lambda xp, a, b: xp.linalg.cross(a, b, axis=-2), (3, 4), (3, 1)),
    "multi_dot": (lambda xp, *xs: xp.linalg.multi_dot(xs), (3,), (3, 4), (4, 2), (2, 5)),
    "matrix_power": (lambda xp, a: xp.linalg.matrix_power(a, 5), (2, 3, 3)),
    **{text: (lambda xp, *xs, text=text: xp.einsum(text, *xs), *shapes) for text, shapes in EQUATIONS.items()},
    "interleaved": (lambda xp, a, b: xp.einsum(a, [..., 30, 1], b, [1, 2], optimize=True), (2, 3, 4), (4, 2)),
    "interleaved with output": (lambda xp, a: xp.einsum(a, [0, 1, 2], [2, 0]), (2, 3, 4)),
}


def operands(name, dtype):
    return [sample(shape, dtype, seed) for seed, shape in enumerate(PRODUCTS[name][1:])]


@pytest.mark.parametrize("name", PRODUCTS)
def test_integers_are_exact(backend, name):
    function, arrays = PRODUCTS[name][0], operands(name, "int32")
    with np.errstate(over="ignore"):
        want = function(np, *arrays)
    check(function(tw, *map(tw.array, arrays)), want)
    assert function(tw, *(tw.array(array, device="meta") for array in arrays)).shape == want.shape


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
@pytest.mark.parametrize("name", ["dot", "vecdot", "ij,jk->ik", "ij,kl->ik"])
def test_dtypes(backend, name, dtype):
    function, arrays = PRODUCTS[name][0], operands(name, dtype)
    result = "int32" if dtype == "int8" and name in EQUATIONS else dtype
    want = function(np, *(widened(rounded(array, result)) for array in arrays))
    tolerance = (EPSILON.get(dtype, 1e-6), 2e-6) if want.dtype.kind in "fc" else ()
    check(function(tw, *map(tw.array, arrays)), rounded(want, result), *tolerance)


def test_strided(backend):
    for x, array in strided_views(sample((4, 4, 4), "int32")):
        check(tw.einsum("ijk,ljk->li", x, x), np.einsum("ijk,ljk->li", array, array))


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)], ids=str)
def test_cross_of_plane_vectors(backend, lengths):
    a, b = (sample((4, length), seed=seed) for seed, length in enumerate(lengths))
    a[0, 0] = INF
    with np.errstate(all="ignore"):
        (a0, a1, *a2), (b0, b1, *b2) = a.T, b.T
        want = a0 * b1 - a1 * b0
        if a2 or b2:
            want = np.stack([a1 * b2[0], -a0 * b2[0], want] if b2 else [-a2[0] * b1, a2[0] * b0, want], -1)
    check(tw.cross(a, b), want, 1e-6, 1e-6)


@pytest.mark.parametrize("count", [3, 12])
def test_order_avoids_large_intermediates(fresh_gpu, count):
    column, row = tw.ones((3000, 2)), tw.ones((2, 3000))
    chain = [column, row] * (count // 2) + [column] * (count % 2) + [tw.ones((2 if count % 2 else 3000, 1))]
    tw.einsum(*(each for i, x in enumerate(chain) for each in (x, [i, i + 1])))
    assert tw.memory().peak_bytes < 2**21


def test_results_are_independent_and_out_is_honoured(backend):
    x, out = tw.ones((2, 2)), tw.zeros((2, 2))
    for result in (tw.einsum("ij,->ij", x, 1), tw.einsum("ijk->ij", x[..., None])):
        result += 1
    assert tw.einsum("ij,jk", x, x, out=out) is tw.dot(x, x, out) is out
    check(out, np.full((2, 2), 2, "float32"))


GRADIENTS = {
    name: (function, *operands(name, "complex64"))
    for name, (function, *_) in PRODUCTS.items()
    if name not in ("", "ij,ij->j", "interleaved", "ab,bc,cd,de,ef,fg,gh,hi,ij,ja")
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(cpu, name):
    check_gradients(__name__, name, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.dot(x, x), ValueError, r"dot: axis 1 of a \(shape \(2, 3\)\)"),
        (lambda x: tw.inner(x, x.T), ValueError, "inner: axis 1"),
        (lambda x: tw.vdot(x, x[0]), ValueError, r"vdot: .*\(3,\)"),
        (lambda x: tw.vecdot(x, x[:, :1]), ValueError, r"vecdot: .*\(2, 1\)"),
        (lambda x: tw.tensordot(x, x, ([0], [0, 1])), ValueError, "tensordot: .*one length"),
        (lambda x: tw.tensordot(x, x, 3), IndexError, "tensordot: .*out of range"),
        (lambda x: tw.cross(x[:, :1], x), ValueError, "cross: .*have 1"),
        (lambda x: tw.linalg.cross(x, x, axis=0), ValueError, "cross: .*length 3"),
        (lambda x: tw.linalg.outer(x, x), ValueError, r"outer: .*\(2, 3\)"),
        (lambda x: tw.linalg.multi_dot([x, x, x]), ValueError, "multi_dot: .*must match"),
        (lambda x: tw.einsum("ij"), ValueError, "einsum: .*got 1"),
        (lambda x: tw.einsum("i1", x), ValueError, "einsum: .*'i1'"),
        (lambda x: tw.einsum("ij,jk", x), ValueError, "einsum: .*2 operands"),
        (lambda x: tw.einsum("i", x), ValueError, r"einsum: .*\(2, 3\)"),
        (lambda x: tw.einsum("ii", x), ValueError, "einsum: .*one operand"),
        (lambda x: tw.einsum("ij,jk", x, x), ValueError, "einsum: .*'j'"),
        (lambda x: tw.einsum("ij->k", x), ValueError, "einsum: .*output"),
        (lambda x: tw.einsum("ij->ii", x), ValueError, "einsum: .*output"),
        (lambda x: tw.einsum("...j->j", x), ValueError, "einsum: .*no place"),
        (lambda x: tw.einsum("ij", x, dtype="int32"), TypeError, "einsum: .*int32"),
        (lambda x: tw.einsum(x, [0, 52]), ValueError, "einsum: .*52"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
