"""Integer totals are those of NumPy, which computes them in 64 bits, or an OverflowError."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check

MOST = 2**31 - 1

# A function, the dtype of its operand and of its result, an operand whose total only just fits, and one whose does not.
CASES = {
    "sum": (lambda xp, x: xp.sum(x), "int32", [MOST, 9, -9], [MOST, 9, -8]),
    "negative sum": (lambda xp, x: xp.sum(x[None], 1), "int32", [-MOST, 0, -1], [-MOST, -1, -1]),
    "unsigned sum": (lambda xp, x: xp.sum(x), "uint32", [2**32 - 2, 1, 0], [2**32 - 2, 1, 1]),
    "sum from initial": (lambda xp, x: xp.sum(x, initial=MOST), "int32", [1, -1, 0], [1, 0, 0]),
    "sum in int": (lambda xp, x: xp.sum(x, dtype=int), "int32", [MOST, 0, 0], [MOST, 1, 0]),
    "nansum": (lambda xp, x: xp.nansum(x), "int32", [MOST, 0, 0], [MOST, 1, 0]),
    "trace": (lambda xp, x: xp.trace(xp.diag(x)), "int32", [MOST, 0, 0], [MOST, 1, 0]),
    "prod": (lambda xp, x: xp.prod(x), "int32", [2**16, -(2**15), 1], [2**16, 2**15, 1]),
    "prod that wraps to 0": (lambda xp, x: xp.prod(x), "int32", [2**30, 2**30, 0], [2**30] * 3),
    "cumsum": (lambda xp, x: xp.cumsum(x), "int32", [MOST, -1, 1], [MOST, 1, -1]),
    "cumsum of bytes": (lambda xp, x: xp.cumsum(x), "uint8", [250, 5, 0], [250, 5, 1]),
    "cumprod": (lambda xp, x: xp.cumprod(x), "int16", [2**8, -(2**7), 0], [2**8, 2**7, 0]),
    "cumulative_sum": (lambda xp, x: xp.cumulative_sum(x), "int32", [MOST, -1, 1], [MOST, 1, -1]),
    "bincount": (lambda xp, x: xp.bincount([0, 1, 1], x), "int32", [9, MOST, 0], [9, MOST, 1]),
    "histogram": (lambda xp, x: xp.histogram([0, 1, 1], 2, weights=x)[0], "int32", [9, MOST, 0], [9, MOST, 1]),
}


def check_total(name, transform):
    function, dtype, fits, overflows = CASES[name]
    ours = transform(lambda x: function(tw, x))
    if name == "cumulative_sum" and not hasattr(np, name):
        function = CASES["cumsum"][0]
    check(ours(tw.array(fits, dtype)), np.asarray(function(np, np.int64(fits))).astype(dtype))
    with pytest.raises(OverflowError, match=f'does not fit in {dtype}. .*dtype="int64"'):
        ours(tw.array(overflows, dtype)).numpy()


@pytest.mark.parametrize("name", CASES)
def test_totals(backend, name):
    check_total(name, lambda f: f)


@pytest.mark.parametrize("name", [name for name in CASES if name != "bincount"])
def test_totals_under_transforms(cpu, name):
    check_total(name, lambda f: tw.jit(lambda x: tw.vmap(f)(x[None])[0]))


def test_a_named_dtype_wraps_as_in_numpy(backend):
    array = np.arange(100_000, dtype=np.int32)
    for dtype in ("int32", "int64"):
        check(tw.array(array).sum(dtype=dtype), array.sum(dtype=dtype))


def test_a_total_that_cannot_overflow_is_not_checked(backend):
    with tw.profile() as profile:
        tw.ones(1000, "bool").sum(), tw.ones(1000, "int16").sum(), tw.ones(1000, "bool").cumsum()
    assert "Assert" not in profile.kernels


@pytest.mark.parametrize("kind", [tw.sparse.SparseTensor, tw.sparse.RaggedTensor])
def test_sparse_and_ragged_sums(cpu, kind):
    x = kind.from_dense(tw.array([[MOST, 1], [-1, 0]]))
    assert x.sum(0).tolist() == [MOST - 1, 1]
    with pytest.raises(OverflowError, match="sum: the sum 2147483648"):
        x.sum(1)


def test_a_mean_in_int_does_not_wrap(backend):
    assert tw.array([MOST, MOST]).mean(dtype=int).item() == np.int32([MOST, MOST]).mean(dtype=np.int64)


def assigned(x, value):
    x = x.copy()
    x[:] = value
    return x


WRITES = [assigned, lambda x, value: tw.cond(x[0] == 0, lambda: x.at[:].set(value), lambda: x)]


@pytest.mark.parametrize("form", [np.int64, lambda n: np.int64([0, n]), lambda n: tw.array([0, n], "int64")])
@pytest.mark.parametrize("write", [assigned, *map(tw.jit, WRITES)])
def test_a_write_does_not_wrap_64_bit_integers(backend, write, form):
    assert write(tw.zeros(2, int), form(MOST))[1].item() == MOST
    with pytest.raises(OverflowError, match="the value 1700000000000 does not fit in int32"):
        write(tw.zeros(2, int), form(1_700_000_000_000)).numpy()


def test_sparse_weighted_counts(cpu):
    assert tw.bincount([0, 1, 1], tw.array([9, MOST, 0]), sparse=True).tolist() == [9, MOST]
    with pytest.raises(OverflowError, match="bincount: the sum 2147483648"):
        tw.bincount([0, 1, 1], tw.array([9, MOST, 1]), sparse=True)
