"""Cholesky: elimination within one triangle. The roots of the pivots are taken at the end."""

from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.factorization.blocks import (
    COLUMN_INDEX,
    EACH_ELEMENT,
    OUT,
    ROW_INDEX,
    X,
    copy_into,
    diagonal_of,
    in_fours,
    positions,
    solve_triangle,
    update,
)
from tensorweft.kernels.webgpu.families.factorization.teams import TeamKernel, block_width, is_small
from tensorweft.kernels.webgpu.launch.steps import StepProgram, reads, updates_atomically
from tensorweft.kernels.webgpu.runtime.array import GpuArray

_SMALL = TeamKernel.of("cholesky_small.wgsl", {"out": "write", "x": "read", "failed": "atomic"})
_ROOTS = StepProgram(
    Template("families/factorization/cholesky_roots.wgsl"),
    [OUT, X, reads("pivots", "b", "j"), updates_atomically("failed"), ROW_INDEX, COLUMN_INDEX],
    tiles=EACH_ELEMENT,
)


def lower_factors(a: GpuArray, failed: GpuArray) -> GpuArray:
    """A pivot that is not positive sets the flag `failed`.

    It works on the upper triangle of the transpose, where neighbouring invocations of a triangular solve load side by
    side.
    """
    (batch, size, _), lower = a.shape, a.new_empty(*a.shape)
    if is_small(a, size, size):
        _SMALL(lower, a.transpose(0, 2, 1), failed, rows=size, columns=size, is_block=False)
        return lower
    work = copy_into(a.new_empty(batch, in_fours(size), in_fours(size)), a.transpose(0, 2, 1))
    width = block_width(a)
    for k in range(0, size, width):
        count = min(width, size - k)
        rows, triangle = work[:, k : k + count, k:], a.new_empty(batch, count, count)
        _SMALL(triangle, rows[:, :, :count], failed, rows=count, columns=count, is_block=True)
        multipliers = a.new_empty(*rows.shape)
        upper = solve_triangle("hermitian", rows, triangle, multipliers)
        update(work[:, k + width :, k + width :], multipliers[:, :, width:], upper[:, :, width:], mode="hermitian")
    eliminated = work[:, :size, :size].transpose(0, 2, 1)
    _ROOTS(lower, eliminated, diagonal_of(eliminated), failed, positions(a), positions(a))
    return lower
