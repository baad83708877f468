"""Segment reductions, and the sparse matrix product, which uses SciPy if it is installed."""

import functools
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.promotion import identity_of
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, Maximum, Minimum, SegmentReduce, SparseMatMul
from tensorweft.kernels.cpu._shared import Array

_UFUNCS: dict[str, np.ufunc] = {Add: np.add, Maximum: np.maximum, Minimum: np.minimum}
_WORTH_SCIPY = 2**16  # products. Importing it takes as long as NumPy needs for many small calls.
_MOST_TERMS = 2**20  # held at once, unless one column has more
_LONGEST_SUM = 1024  # SciPy adds one term after another, so a longer row would drift


def _kept(segments: Array, size: int) -> int:
    return int(np.searchsorted(segments, segments.dtype.type(size)))


def _starts(segments: Array, longest: int | None = None) -> Array:
    is_first = np.ones(len(segments), bool)
    np.not_equal(segments[1:], segments[:-1], out=is_first[1:])
    if longest:
        is_first[::longest] = True
    return np.flatnonzero(is_first)


@register_kernel(SegmentReduce, "cpu")
def segment_reduce(x: Array, segments: Array, size: int, combiner: str) -> Array:
    kept = _kept(segments, size)
    out = np.full((size, x.shape[1]), identity_of(combiner, dtypes.BY_STORED[x.dtype]), x.dtype)
    starts = _starts(segments[:kept])
    out[segments[starts]] = _UFUNCS[combiner].reduceat(x[:kept], starts, dtype=x.dtype)
    return out


@functools.cache
def _compressed_rows() -> Any:
    try:
        from scipy.sparse import csr_array
    except ImportError:
        return None
    return csr_array


@register_kernel(SparseMatMul, "cpu")
def sparse_matmul(values: Array, rows: Array, columns: Array, b: Array, size: int) -> Array:
    kept, width = _kept(rows, size), b.shape[1]
    values, rows, columns = values[:kept], rows[:kept], columns[:kept]
    out = np.zeros((size, width), b.dtype)
    if kept * width >= _WORTH_SCIPY and (matrix := _compressed_rows()):
        starts = _starts(rows, _LONGEST_SUM)
        pointers = np.append(starts, kept).astype(columns.dtype)
        pieces, rows = matrix((values, columns.clip(0, len(b) - 1), pointers), (len(starts), len(b))) @ b, rows[starts]
        starts = _starts(rows)
        out[rows[starts]] = pieces[starts]
        is_cut = np.append(rows[1:] == rows[:-1], False)
        is_cut[1:] |= is_cut[:-1]
        starts = _starts(rows := rows[is_cut])
        out[rows[starts]] = np.add.reduceat(pieces[is_cut], starts, dtype=b.dtype)
    elif kept:
        starts, step = _starts(rows), max(_MOST_TERMS // kept, 1)
        for block in (slice(first, first + step) for first in range(0, width, step)):
            terms = b[:, block].T.take(columns, 1, mode="clip")
            terms *= values
            out[rows[starts], block] = np.add.reduceat(terms, starts, 1, b.dtype).T
    return out
