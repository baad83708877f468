"""Unblocked algorithms. Each column takes a few kernels, which update the remaining submatrix of the whole batch."""

import math
from typing import Any, NamedTuple

from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import constant, each_part, joined, larger_part
from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, eye, ones, zeros
from tensorweft.ops.elementwise import copysign, imag, log, real, sign, sqrt, where
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.factorization.basic import adjoint, identity_beside
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import broadcast_to, part, reshaped


def _stack(x: Tensor) -> Tensor:
    """Reshape a stack of matrices to have exactly one batch axis."""
    return reshaped(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _cut(x: Tensor, axis: int, at: int = 1) -> tuple[Tensor, Tensor]:
    return part(x, axis, slice(at)), part(x, axis, slice(at, None))


def _after_zeros(x: Tensor, axis: int, length: int) -> Tensor:
    """Pad the start of an axis with zeros, to `length`."""
    shape = [length - each if i == axis else each for i, each in enumerate(x.shape)]
    return joined([broadcast_to(constant(0, x), shape), x], axis)


def _flag(failures: Tensor) -> Tensor:
    return cast(failures.any(), dtypes.int32)


class _Elimination(NamedTuple):
    pivots: Tensor
    """The diagonal of U, with shape (batch, size)."""
    parity: Tensor
    """The sign of the row permutation, with shape (batch,)."""
    rows: list[tuple[Tensor, Tensor, Tensor]]
    """For each row: its pivot, the rest of its row of U, and its row of the transformed right-hand sides."""


def _eliminate(x: Tensor) -> _Elimination:
    """Gaussian elimination with partial pivoting. Each square matrix may have right-hand sides appended as columns."""
    count, size, _ = x.shape
    members, parity = arange(count, device=x.device), ones(count, x.dtype, device=x.device)
    rows, pivots = [], [zeros((count, 0), x.dtype, device=x.device)]
    for left in range(size, 0, -1):
        best = reshaped(abs(part(x, 2, slice(1))).argmax(1), (count,))
        chosen = unchecked_take(reshaped(x, (count * left, x.shape[2])), reshaped(members * left + best, (count, 1)), 0)
        top, others = _cut(x, 1)
        is_vacated = reshaped(arange(1, left, device=x.device), (left - 1, 1)) == reshaped(best, (count, 1, 1))
        (pivot, row), (column, rest) = _cut(chosen, 2), _cut(where(is_vacated, top, others), 2)
        x = rest - column / where(pivot == 0, 1, pivot) * row
        parity = where(best == 0, parity, -parity)
        rows.append((pivot, *_cut(row, 2, left - 1)))
        pivots.append(reshaped(pivot, (count, 1)))
    return _Elimination(joined(pivots, 1), parity, rows)


@register_decomposition(names.Det)
def det(x: Tensor) -> Tensor:
    pivots, parity, _ = _eliminate(_stack(x))
    return reshaped(pivots.prod(1) * parity + 0.0, x.shape[:-2])  # never -0.0


@register_decomposition(names.SlogDet)
def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    pivots, parity, _ = _eliminate(_stack(x))
    signs = sign(sign(pivots).prod(1) * parity)  # a product of complex signs drifts off the unit circle
    return reshaped(signs, x.shape[:-2]), reshaped(log(abs(pivots)).sum(1), x.shape[:-2])


@register_decomposition(names.Solve)
def solve(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    pivots, _, rows = _eliminate(_stack(joined([a, b], -1)))
    solution = part(_stack(b), 1, slice(0))
    for pivot, row, sides in reversed(rows):
        solution = joined([(sides - row @ solution) / pivot, solution], 1)
    singular = reshaped((pivots == 0).any(1), (*b.shape[:-2], 1, 1))
    return where(singular, math.nan, reshaped(solution, b.shape)), _flag(singular)


@register_decomposition(names.Adjugate)
def adjugate(x: Tensor) -> Tensor:
    """Back-substitute as for the inverse, but multiply by the pivots instead of dividing.

    Singular matrices work too.
    """
    identity = broadcast_to(identity_beside(x, x.shape[-1]), x.shape)
    _, parity, rows = _eliminate(_stack(joined([x, identity], -1)))
    result, minor = part(_stack(x), 1, slice(0)), reshaped(parity, (parity.size, 1, 1))
    for pivot, row, sides in reversed(rows):
        result, minor = joined([minor * sides - row @ result, pivot * result], 1), minor * pivot
    return reshaped(result, x.shape)


@register_decomposition(names.Cholesky)
def cholesky(x: Tensor) -> tuple[Tensor, Tensor]:
    rest, size = _stack(x), x.shape[-1]
    columns, failures = [part(rest, 2, slice(0))], constant(False, x, dtypes.bool_)
    for _ in range(size):
        first, others = _cut(rest, 2)
        corner, below = _cut(first, 1)
        failures, root = failures | (real(corner) <= 0), sqrt(real(corner))
        below = below / root
        rest = part(others, 1, slice(1, None)) - below * adjoint(below)
        columns.append(_after_zeros(joined([cast(root, x.dtype), below], 1), 1, size))
    return where(failures.any(), math.nan, reshaped(joined(columns, 2), x.shape)), _flag(failures)


def _reflection(column: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The Householder reflection of a column, as in LAPACK: its vector, its scale tau, and the new first element."""
    largest = larger_part(column).max(1, keepdims=True)
    unit = each_part(lambda values: values / largest, column)  # so that no square overflows or vanishes
    length = -copysign(sqrt(real(unit * conjugated(unit)).sum(1, keepdims=True)), real(part(column, 1, slice(1))))
    (head, tail), (unit_head, unit_tail) = _cut(column, 1), _cut(unit, 1)
    is_done = (tail == 0).all(1, keepdims=True) & (imag(head) == 0)
    leading = broadcast_to(constant(1, column), head.shape)
    vector = joined([leading, where(is_done, 0, unit_tail / (unit_head - length))], 1)
    return vector, where(is_done, 0, 1 - unit_head / length), where(is_done, head, length * largest)


@register_decomposition(names.QR)
def qr(x: Tensor, mode: str) -> Any:
    rest, (*batch, height, width) = _stack(x), x.shape
    inner = height if mode == "complete" else min(height, width)
    rows, reflections = [], []
    for _ in range(min(height, width)):
        column, rest = _cut(rest, 2)
        vector, weight, image = _reflection(column)
        row, rest = _cut(rest - conjugated(weight) * vector * (adjoint(vector) @ rest), 1)
        rows.append(_after_zeros(joined([image, row], 2), 2, width))
        reflections.append((vector, weight))
    rows.append(zeros((len(rest), inner - len(rows), width), x.dtype, device=x.device))
    r = reshaped(joined(rows, 1), (*batch, inner, width))
    if mode == "r":
        return r
    q = broadcast_to(eye(height, inner, dtype=x.dtype, device=x.device), (len(rest), height, inner))
    for vector, weight in reversed(reflections):
        above, below = _cut(q, 1, height - vector.shape[1])
        q = joined([above, below - weight * vector * (adjoint(vector) @ below)], 1)
    return reshaped(q, (*batch, height, inner)), r
