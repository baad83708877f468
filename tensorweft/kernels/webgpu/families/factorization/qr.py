"""Householder QR. Each function returns R, and then Q if it is wanted. `inner` is the length of the axis they share."""

from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.factorization.blocks import (
    OUT,
    ROW_INDEX,
    copy_into,
    diagonal_of,
    fill_identity,
    in_fours,
    positions,
    solve_triangle,
    update,
    upper_triangle,
)
from tensorweft.kernels.webgpu.families.factorization.teams import TeamKernel, is_small, panel_width
from tensorweft.kernels.webgpu.families.linalg.matmul import matmul
from tensorweft.kernels.webgpu.launch.launcher import compact, launch, packed
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.launch.steps import PerTile, StepProgram, reads, sum_rows, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray

_MOST_PANEL_ROWS = 8192  # a longer column is worth dispatches of its own, which use the whole GPU
_LARGE_BATCH = 8
_CHUNK = 64  # the elements of such a column that one invocation measures

_SMALL_R = TeamKernel.of("qr_small.wgsl", {"r": "write", "x": "read"}, has_q=False)
_SMALL_QR = TeamKernel.of("qr_small.wgsl", {"r": "write", "q": "write", "x": "read"}, has_q=True)
_PANEL = TeamKernel.of("qr_panel.wgsl", {"panel": "write", "vectors": "write", "gram": "write"})
_NORM = StepProgram(
    Template("families/factorization/qr_norm.wgsl"),
    [writes("out", "b", PerTile("i")), reads("x", "b", "i"), ROW_INDEX],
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
        ROW_INDEX,
    ],
    tiles={"b": 1, "i": 8},
)
_REFLECT = StepProgram(
    Template("families/factorization/qr_reflect.wgsl"),
    [OUT, reads("vector", "b", "i"), reads("sums", "b", "j"), reads("tau", "b")],
    tiles={"b": 1, "i": 16, "j": 4},
)


def r_and_q(x: GpuArray, inner: int, has_q: bool) -> list[GpuArray]:
    batch, rows, columns = x.shape
    if batch >= _LARGE_BATCH and min(rows, columns) <= x.context.tuning.unblocked_qr_columns:
        return _by_columns(x, inner, has_q)
    if is_small(x, rows, columns + inner * has_q):
        results = [x.new_empty(batch, inner, columns), *([x.new_empty(batch, rows, inner)] if has_q else [])]
        kernel = _SMALL_QR if has_q else _SMALL_R
        kernel(*results, x, rows=rows, columns=columns + inner * has_q, width=columns, r_rows=inner)
        return results
    width = panel_width(x, in_fours(rows)) if rows <= _MOST_PANEL_ROWS else None
    return _by_panels(x, inner, has_q, width) if width else _by_columns(x, inner, has_q)


def _reflect_by_panel(x: GpuArray, vectors: GpuArray, gram: GpuArray, adjoint: bool) -> None:
    """Multiply x in place by the product of a panel's reflectors, or, beside the panel, by the adjoint of that."""
    if x.size:
        sums = packed(matmul(vectors, x, x.dtype))
        factors = solve_triangle("reflection", sums, gram, positions(x, 2), is_reversed=not adjoint)
        update(x, vectors, factors, mode="reflection", first_column=gram.shape[1] * adjoint)


def _by_panels(x: GpuArray, inner: int, has_q: bool, width: int) -> list[GpuArray]:
    """The padding is zeros, whose reflectors change nothing."""
    batch, rows, columns = x.shape
    shape = batch, in_fours(rows), in_fours(columns)
    work = copy_into(x.new_empty(*shape) if shape == x.shape else full(x.context, shape, 0, x.dtype), x)
    panels = []
    for k in range(0, min(shape[1:]), width):
        count, rest = min(width, min(shape[1:]) - k), work[:, k:, k:]
        vectors, gram = x.new_empty(batch, count, shape[1] - k), x.new_empty(batch, count, count)
        _PANEL(rest[:, :, :count], vectors, gram, rows=shape[1] - k, columns=count)
        _reflect_by_panel(rest[:, :, count:], vectors, gram, adjoint=True)
        panels.append((k, vectors, gram))
    r = upper_triangle(work[:, :inner, :columns])
    if not has_q:
        return [r]
    q = fill_identity(x.new_empty(batch, shape[1], in_fours(inner)))
    for k, vectors, gram in reversed(panels):
        _reflect_by_panel(q[:, k:, k:], vectors, gram, adjoint=False)
    return [r, packed(q[:, :rows, :inner])]


def _tail_norm(x: GpuArray) -> GpuArray:
    """The norm of each row of x without its first element."""
    skip = 1
    while skip or x.shape[1] > 1:
        out = x.new_empty(x.shape[0], ceil_divide(x.shape[1], _CHUNK))
        _NORM(out, x, positions(x), skip=skip)
        x, skip = out, 0
    return x[:, 0]


def _reflect(x: GpuArray, vector: GpuArray, tau: GpuArray, adjoint: bool) -> None:
    """Multiply x in place by ``I - tau * outer(vector, conj(vector))``, or by the adjoint of that."""
    if x.size:
        _REFLECT(x, vector, sum_rows(x, vector), tau, conjugate=adjoint)


def _by_columns(x: GpuArray, inner: int, has_q: bool) -> list[GpuArray]:
    (batch, rows, columns), work = x.shape, compact(x)
    count = min(rows, columns)
    vectors = x.new_empty(batch, count, rows)
    scalars = x.new_empty(batch, count, 2)  # for each reflector, tau and its element of R's diagonal
    for k in range(count):
        column, vector = work[:, k:, k], vectors[:, k, k:]
        _REFLECTOR(vector, scalars[:, k], column, column[:, 0], _tail_norm(column), positions(column))
        _reflect(work[:, k:, k + 1 :], vector, scalars[:, k, 0], adjoint=True)
    launch(COPY, diagonal_of(work), scalars[:, :, 1])
    r = upper_triangle(work[:, :inner])
    if not has_q:
        return [r]
    q = fill_identity(x.new_empty(batch, rows, inner))
    for k in reversed(range(count)):
        _reflect(q[:, k:, k:], vectors[:, k, k:], scalars[:, k, 0], adjoint=False)
    return [r, q]
