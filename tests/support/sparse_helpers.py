"""Sparse test data, and comparing a result with NumPy's on the dense arrays."""

import numpy as np

import tensorweft as tw
from tensorweft.sparse import IndexedSlices, RaggedTensor, SparseTensor
from tests.support.helpers import check, rounded, sample


def mostly_zeros(shape, dtype="float32", seed=0, density=0.4, rows=False):
    """An array in which most elements, or most rows, are zero."""
    mask_shape = (shape[0], *[1] * (len(shape) - 1)) if rows else shape
    kept = np.random.default_rng(seed + 100).random(mask_shape) < density
    values = sample(shape, dtype, seed)
    return np.where(kept, values, rounded(np.zeros(shape), dtype))


def sparse(array):
    return SparseTensor.from_dense(array)


def slices(array):
    return IndexedSlices.from_dense(array)


def padded(x):
    """The same elements, with padding after them, as results of jit have."""
    if isinstance(x, RaggedTensor):
        return tw.jit(lambda x, rows: x[rows])(x, tw.arange(len(x)))
    return tw.jit(type(x).from_dense)(x.to_dense())


def check_entries(got, kind, want, rtol=0.0, atol=0.0):
    """`got` is of this kind and has the elements of `want`. If it is sparse, its entries are in order and distinct."""
    assert type(got) is kind
    if kind is not tw.Tensor:
        exact = got.trim()
        rows = [tuple(np.atleast_1d(row)) for row in exact.indices.tolist()]
        assert rows == sorted(set(rows))
        assert all(0 <= at < length for row in rows for at, length in zip(row, got.shape, strict=False))
        assert not got.values[len(rows) :].any()
        got = got.to_dense()
    check(got, want, rtol, atol)


def as_stored(x):
    """A tensor's elements as an array of its own dtype. In a page, `numpy` would give float32 for bfloat16."""
    return rounded(x.numpy(), x.dtype.name)


def narrowed(array):
    """`array`, with float64 and int64 narrowed to the 32-bit dtypes that we give in their place."""
    array = np.asarray(array)
    return array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))
