"""LU with partial pivoting, Cholesky and Householder QR, on arrays of shape (batch, rows, columns).

Each column takes a few dispatches, which are parallel over the batch and over the elements that are left. Elimination
alternates between two arrays, reading one and writing the other. So the row and column that step k finishes are left in
the array k % 2.
"""

import math

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.registry import register_kernel
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import (
    PerTile,
    StepOperand,
    StepProgram,
    reads,
    sum_rows,
    updates_atomically,
    writes,
)
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota

_CHUNK = 64  # the elements of a column that one invocation searches or measures
_ELEMENTS, _TILES = {"b": 1, "i": 1, "j": 4}, {"b": 1, "i": 16, "j": 4}

# The axes are b for the batch, i for the rows and j for the columns. The two indices are iotas, which tell an element
# where it lies in its matrix however the launcher has cut that.
_OUT, _X = writes("out", "b", "i", "j"), reads("x", "b", "i", "j")
_ROW_INDEX, _COLUMN_INDEX = reads("row_index", "i"), reads("column_index", "j")
_RANK_ONE = reads("column", "b", "i"), reads("row", "b", "j"), reads("pivot", "b")


def _elimination(
    *operands: StepOperand, hermitian: bool = False, adjugate: bool = False, reflection: bool = False
) -> StepProgram:
    template = Template("families/factorization/eliminate.wgsl")
    return StepProgram(
        template, operands, _TILES, work=1024, hermitian=hermitian, adjugate=adjugate, reflection=reflection
    )


_ELIMINATE = _elimination(_OUT, _X, *_RANK_ONE)
_ELIMINATE_FOR_ADJUGATE = _elimination(_OUT, _X, *_RANK_ONE, adjugate=True)
_ELIMINATE_LOWER = _elimination(_OUT, _X, *_RANK_ONE, _ROW_INDEX, _COLUMN_INDEX, hermitian=True)
_REFLECT = _elimination(_OUT, *_RANK_ONE, reflection=True)
_FILL = StepProgram(
    Template("families/factorization/matrix_fill.wgsl"),
    [_OUT, _X, reads("diagonal", "b", "i"), _ROW_INDEX, _COLUMN_INDEX],
    tiles=_ELEMENTS,
)
_SEARCH = StepProgram(
    Template("families/factorization/lu_search.wgsl"),
    [writes("best", "b", PerTile("i")), reads("x", "b", "i"), _ROW_INDEX],
    tiles={"b": 1, "i": _CHUNK},
    work=16 * _CHUNK,
)
_SWAP = StepProgram(
    Template("families/factorization/lu_swap.wgsl"),
    [writes("row", "b", "j"), writes("x", "b", "i", "j"), reads("best", "b", "c"), writes("swapped", "b")],
    tiles={"b": 1, "j": 4},
)
_DETERMINANT = StepProgram(
    Template("families/factorization/lu_determinant.wgsl"),
    [
        *(writes(name, "b") for name in ("det", "sign", "logs", "first_zero")),
        *(reads(name, "b", "k") for name in ("pivots", "swapped")),
    ],
    tiles={"b": 1},
)
_DIVIDE = StepProgram(
    Template("families/factorization/lu_divide.wgsl"),
    [_OUT, _X, reads("pivots", "b", "i"), updates_atomically("singular")],
    tiles=_ELEMENTS,
    adjugate=False,
)
_DIVIDE_FOR_ADJUGATE = StepProgram(
    _DIVIDE.template,
    [_OUT, _X, reads("pivots", "b", "i"), reads("det", "b"), reads("first_zero", "b"), _ROW_INDEX],
    tiles=_ELEMENTS,
    adjugate=True,
)
_ROOTS = StepProgram(
    Template("families/factorization/cholesky_roots.wgsl"),
    [_OUT, _X, reads("pivots", "b", "j"), updates_atomically("failed"), _ROW_INDEX, _COLUMN_INDEX],
    tiles=_ELEMENTS,
)
_NORM = StepProgram(
    Template("families/factorization/qr_norm.wgsl"),
    [writes("out", "b", PerTile("i")), reads("x", "b", "i"), _ROW_INDEX],
    tiles={"b": 1, "i": _CHUNK},
    work=32 * _CHUNK,
)
_REFLECTOR = StepProgram(
    Template("families/factorization/qr_reflector.wgsl"),
    [
        writes("vector", "b", "i"),
        writes("scalars", "b", "s"),
        reads("x", "b", "i"),
        reads("head", "b"),
        reads("tail", "b"),
        _ROW_INDEX,
    ],
    tiles={"b": 1, "i": 8},
)

_COPY, _IDENTITY, _UPPER = range(3)


def _stacked(x: GpuArray) -> GpuArray:
    return reshape_in_buffer(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _diagonal(x: GpuArray) -> GpuArray:
    (batch, *sides), (apart, down, across) = x.shape, x.layout.strides
    return x.as_strided((batch, min(sides)), (apart, down + across), x.layout.offset)


def _positions(x: GpuArray, axis: int = 1) -> GpuArray:
    return iota(x.context, (x.shape[axis],))


def _fill(out: GpuArray, x: GpuArray, mode: int = _COPY, diagonal: GpuArray | None = None) -> GpuArray:
    """Fill `out` by `mode`: with x, with the identity, or with x's strict upper triangle and `diagonal`."""
    x = x[0, 0, 0].broadcast_to(out.shape) if mode == _IDENTITY else x
    _FILL(out, x, diagonal or x[:, :, 0], _positions(out), _positions(out, 2), mode=mode)
    return out


def _flag(x: GpuArray) -> GpuArray:
    return full(x.context, (), 0, dtypes.int32)


def _triangulate(work: GpuArray) -> tuple[GpuArray, GpuArray]:
    """Gaussian elimination of augmented matrices. It overwrites `work`.

    Returns the upper triangles with the columns beside them, and for each step whether it swapped two rows.
    """
    batch, size, _ = work.shape
    upper, spare = work.new_empty(*work.shape), work.new_empty(*work.shape)
    swapped = allocate(work.context, (batch, size), dtypes.uint32)
    for k in range(size):
        rest, later = slice(k, None), slice(k + 1, None)
        column = work[:, rest, k]
        best = allocate(work.context, (batch, ceil_divide(size - k, _CHUNK)), dtypes.uint64)
        _SEARCH(best, column, _positions(column))
        _SWAP(upper[:, k, rest], work[:, rest, rest], best, swapped[:, k])
        out, x = (each[:, later, later] for each in (spare, work))
        _ELIMINATE(out, x, work[:, later, k], upper[:, k, later], upper[:, k, k])
        work, spare = spare, work
    return upper, swapped


def _substitute(step: StepProgram, upper: GpuArray) -> list[GpuArray]:
    """Back substitution in the augmented columns. Of the two results, k % 2 holds row k, not yet divided by its
    pivot."""
    batch, size, width = upper.shape
    pair = [upper.new_empty(batch, width - size, size) for _ in range(2)]  # transposed, since the step divides `column`
    _fill(pair[(size - 1) % 2], upper[:, :, size:].transpose(0, 2, 1))
    for k in reversed(range(size)):
        x, out, above = pair[k % 2], pair[1 - k % 2], slice(k)
        operands = x[:, :, above], x[:, :, k], upper[:, above, k]
        step(out[:, :, above], *operands, upper[:, k, k])
    return [each.transpose(0, 2, 1) for each in pair]


def _beside(a: GpuArray, b: GpuArray, mode: int) -> GpuArray:
    """The augmented matrices [a | b], or by `mode` [a | identity]."""
    batch, size, columns = b.shape
    work = a.new_empty(batch, size, size + columns)
    _fill(work[:, :, :size], a)
    _fill(work[:, :, size:], b, mode)
    return work


def _determinants(upper: GpuArray, swapped: GpuArray, skip_zeros: bool) -> list[GpuArray]:
    """The determinants, their signs and logarithms, and where the first zero pivot is."""
    kinds = upper.dtype, upper.dtype, real_dtype(upper.dtype), dtypes.uint32
    results = [allocate(upper.context, upper.shape[:1], dtype) for dtype in kinds]
    _DETERMINANT(*results, _diagonal(upper), swapped, skip_zeros=skip_zeros)
    return results


def _det_and_slogdet(x: GpuArray) -> list[GpuArray]:
    if x.size == 0:
        return [full(x.context, x.shape[:-2], one, x.dtype if one else real_dtype(x.dtype)) for one in (1, 1, 0)]
    a = _stacked(x)
    results = _determinants(*_triangulate(_fill(a.new_empty(*a.shape), a)), skip_zeros=False)
    return [each.with_shape(x.shape[:-2]) for each in results[:3]]


register_kernel(names.Det, "webgpu")(lambda x: _det_and_slogdet(x)[0])
register_kernel(names.SlogDet, "webgpu")(lambda x: tuple(_det_and_slogdet(x)[1:]))


@register_kernel(names.Solve, "webgpu")
def solve(a: GpuArray, b: GpuArray) -> tuple[GpuArray, GpuArray]:
    if b.size == 0:  # a singular matrix is reported even with nothing to solve
        return b.new_empty(*b.shape), solve(a, a)[1] if a.size else _flag(a)
    sides, singular = _stacked(b), _flag(a)
    upper, _ = _triangulate(_beside(_stacked(a), sides, _COPY))
    out = b.new_empty(*sides.shape)
    for parity, x in enumerate(_substitute(_ELIMINATE, upper)):
        _DIVIDE(*(each[:, parity::2] for each in (out, x, _diagonal(upper))), singular)
    return out.with_shape(b.shape), singular


@register_kernel(names.Adjugate, "webgpu")
def adjugate(x: GpuArray) -> GpuArray:
    """The determinant times the inverse, with each zero pivot cancelled against itself before it can divide."""
    if x.size == 0:
        return x.new_empty(*x.shape)
    a = _stacked(x)
    upper, swapped = _triangulate(_beside(a, a, _IDENTITY))
    det, _, _, first_zero = _determinants(upper, swapped, skip_zeros=True)
    out = a.new_empty(*a.shape)
    for parity, rows in enumerate(_substitute(_ELIMINATE_FOR_ADJUGATE, upper)):
        every_other = slice(parity, None, 2)
        operands = (each[:, every_other] for each in (out, rows, _diagonal(upper)))
        _DIVIDE_FOR_ADJUGATE(*operands, det, first_zero, _positions(a)[every_other])
    return out.with_shape(x.shape)


@register_kernel(names.Cholesky, "webgpu")
def cholesky(x: GpuArray) -> tuple[GpuArray, GpuArray]:
    """Elimination within the lower triangle. The roots of the pivots are taken at the end."""
    failed = _flag(x)
    if x.size == 0:
        return x.new_empty(*x.shape), failed
    a = _stacked(x)
    pair, positions = [_fill(a.new_empty(*a.shape), a), a.new_empty(*a.shape)], _positions(a)
    for k in range(a.shape[1]):
        work, out, later = pair[k % 2], pair[1 - k % 2], slice(k + 1, None)
        column, indices = work[:, later, k], positions[later]
        operands = work[:, later, later], column, column, work[:, k, k], indices, indices
        _ELIMINATE_LOWER(out[:, later, later], *operands)
    lower = a.new_empty(*a.shape)
    for parity, work in enumerate(pair):
        columns = slice(parity, None, 2)
        target, source = (each[:, :, columns] for each in (lower, work))
        _ROOTS(target, source, _diagonal(work)[:, columns], failed, positions, positions[columns])
    return lower.with_shape(x.shape), failed


def _tail_norm(x: GpuArray) -> GpuArray:
    """The norm of each row of x without its first element."""
    skip = 1
    while skip or x.shape[1] > 1:
        out = x.new_empty(x.shape[0], ceil_divide(x.shape[1], _CHUNK))
        _NORM(out, x, _positions(x), skip=skip)
        x, skip = out, 0
    return x[:, 0]


def _reflect(x: GpuArray, vector: GpuArray, tau: GpuArray, adjoint: bool) -> None:
    """Multiply x in place by ``I - tau * outer(vector, conj(vector))``, or by the adjoint of that."""
    if x.size:
        _REFLECT(x, vector, sum_rows(x, vector), tau, conjugate=adjoint)


@register_kernel(names.QR, "webgpu")
def qr(x: GpuArray, mode: str) -> GpuArray | tuple[GpuArray, GpuArray]:
    *stack, rows, columns = x.shape
    batch, count = math.prod(stack), min(rows, columns)
    inner = rows if mode == "complete" else count
    r = x.new_empty(batch, inner, columns)
    vectors = x.new_empty(batch, count, rows)
    scalars = x.new_empty(batch, rows, 2)  # for each reflector, tau and its element of R's diagonal
    if x.size:
        work = _fill(x.new_empty(batch, rows, columns), _stacked(x))
        for k in range(count):
            rest = slice(k, None)
            column, vector = work[:, rest, k], vectors[:, k, rest]
            _REFLECTOR(vector, scalars[:, k], column, column[:, 0], _tail_norm(column), _positions(column))
            _reflect(work[:, rest, k + 1 :], vector, scalars[:, k, 0], adjoint=True)
        _fill(r, work[:, :inner], _UPPER, scalars[:, :inner, 1])
    r = r.with_shape((*stack, inner, columns))
    if mode == "r":
        return r
    q = x.new_empty(batch, rows, inner)
    if q.size:
        _fill(q, scalars, _IDENTITY)
        for k in reversed(range(count)):
            rest = slice(k, None)
            _reflect(q[:, rest, rest], vectors[:, k, rest], scalars[:, k, 0], adjoint=False)
    return q.with_shape((*stack, rows, inner)), r
