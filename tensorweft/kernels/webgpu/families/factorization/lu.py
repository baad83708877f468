"""Determinants, solutions and adjugates, by Gaussian elimination of augmented matrices with partial pivoting."""

from tensorweft.engine import dtypes
from tensorweft.engine.promotion import real_dtype
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.factorization.blocks import (
    EACH_ELEMENT,
    OUT,
    ROW_INDEX,
    X,
    copy_into,
    diagonal_of,
    fill_identity,
    in_fours,
    positions,
    solve_triangle,
    update,
)
from tensorweft.kernels.webgpu.families.factorization.teams import TeamKernel, block_width, is_small, panel_width
from tensorweft.kernels.webgpu.launch.launcher import compact, packed
from tensorweft.kernels.webgpu.launch.steps import StepProgram, reads, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate

_SMALL_DETERMINANT = TeamKernel.of(
    "lu_small.wgsl",
    {"det": "write", "sign": "write", "logs": "write", "a": "read"},
    stores_determinant=True,
    solves=False,
    adjugate=False,
)
_SMALL_SOLVE = TeamKernel.of(
    "lu_small.wgsl",
    {"out": "write", "a": "read", "b": "read", "singular": "atomic"},
    stores_determinant=False,
    solves=True,
    adjugate=False,
)
_SMALL_ADJUGATE = TeamKernel.of(
    "lu_small.wgsl", {"out": "write", "a": "read"}, stores_determinant=False, solves=False, adjugate=True
)
_PANEL = TeamKernel.of("lu_panel.wgsl", {"panel": "write", "swaps": "write"})
_DETERMINANT, _NONZERO_PRODUCT = (
    StepProgram(
        Template("families/factorization/lu_determinant.wgsl"),
        [*(writes(name, "b") for name in results), reads("pivots", "b", "k"), reads("swaps", "b", "k")],
        tiles={"b": 1},
        stores_determinant="sign" in results,
    )
    for results in (("det", "sign", "logs"), ("det", "first_zero"))
)
_SCALE_ADJUGATE = StepProgram(
    Template("families/factorization/lu_adjugate.wgsl"),
    [OUT, X, reads("det", "b"), reads("first_zero", "b"), ROW_INDEX],
    tiles=EACH_ELEMENT,
)


def _augmented(a: GpuArray, sides: int) -> GpuArray:
    """A padded copy of `a`, with room beside it for `sides` more columns."""
    batch, size, _ = a.shape
    return copy_into(a.new_empty(batch, in_fours(size), in_fours(size) + in_fours(sides)), a)


def _triangulate(work: GpuArray, size: int) -> GpuArray:
    """Eliminate the first `size` columns in place. Below the diagonal it leaves nothing of use.

    Returns the distance from each row to the one that it was swapped with.
    """
    batch, padded_size, _ = work.shape
    swaps, width = allocate(work.context, (batch, size), dtypes.uint32), panel_width(work, padded_size) or 4
    for k in range(0, size, width):
        count, rest = min(width, size - k), work[:, k:size, k:]
        # Stored by columns, so that the invocations, which each take a row, load side by side.
        columns = work.new_empty(batch, count, padded_size - k)
        copy_into(columns, rest[:, :, :count].transpose(0, 2, 1))
        panel, own_swaps = columns[:, :, : size - k].transpose(0, 2, 1), swaps[:, k : k + count]
        _PANEL(panel, own_swaps, rows=size - k, columns=count)
        upper = solve_triangle("pivoting", rest, panel[:, :count], own_swaps)
        if k + width < size:
            update(work[:, k + width :, k + width :], columns[:, :, width:], upper[:, :, width:])
    return swaps


def _substitute(work: GpuArray, size: int, singular: GpuArray | None) -> GpuArray:
    """Back substitution in the augmented columns. Without the flag `singular` it is that of an adjugate."""
    padded_size, width = work.shape[1], block_width(work)
    x = compact(work[:, :, padded_size:])
    upper = work[:, :size, :size]
    columns = compact(work[:, :, :size].transpose(0, 2, 1)) if size > width else upper
    for k in reversed(range(0, size, width)):
        block = slice(k, min(k + width, size))
        triangle, above = upper[:, block, block], (x[:, :k], columns[:, block, :k])
        if singular:
            update(*above, solve_triangle("divides", x[:, block], triangle, singular, is_reversed=True))
        else:
            solved = solve_triangle("adjugate", x[:, block], triangle, is_reversed=True)
            update(*above, solved, diagonal_of(triangle), mode="adjugate")
    return x[:, :size]


def determinants(a: GpuArray) -> list[GpuArray]:
    """The determinants, their signs, and the logarithms of their magnitudes."""
    batch, size, _ = a.shape
    results = [allocate(a.context, (batch,), dtype) for dtype in (a.dtype, a.dtype, real_dtype(a.dtype))]
    if is_small(a, size, size):
        _SMALL_DETERMINANT(*results, a, rows=size, columns=size)
    else:
        work = _augmented(a, 0)
        swaps = _triangulate(work, size)
        _DETERMINANT(*results, diagonal_of(work)[:, :size], swaps)
    return results


def solutions(a: GpuArray, b: GpuArray, singular: GpuArray) -> GpuArray:
    """A zero pivot sets the flag `singular`."""
    _, size, sides = b.shape
    if is_small(a, size, size + sides):
        out = b.new_empty(*b.shape)
        _SMALL_SOLVE(out, a, b, singular, rows=size, columns=size + sides)
        return out
    work = _augmented(a, sides)
    copy_into(work[:, :, in_fours(size) :], b)
    _triangulate(work, size)
    return packed(_substitute(work, size, singular)[:, :, :sides])


def adjugates(a: GpuArray) -> GpuArray:
    """The determinant times the inverse, with each zero pivot cancelled against itself before it can divide."""
    (batch, size, _), out = a.shape, a.new_empty(*a.shape)
    if is_small(a, size, 2 * size):
        _SMALL_ADJUGATE(out, a, rows=size, columns=2 * size)
        return out
    work = _augmented(a, size)
    fill_identity(work[:, :, in_fours(size) :])
    swaps = _triangulate(work, size)
    det, first_zero = a.new_empty(batch), allocate(a.context, (batch,), dtypes.uint32)
    _NONZERO_PRODUCT(det, first_zero, diagonal_of(work)[:, :size], swaps)
    _SCALE_ADJUGATE(out, _substitute(work, size, None)[:, :, :size], det, first_zero, positions(a))
    return out
