"""The steps that the blocked algorithms share.

Their working arrays are padded to multiples of four, so that updates move whole vec4s. No launch may read a buffer
through one operand and write it through another, so the factors of an update are copies.
"""

import functools
from typing import Literal, TypeAlias

from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.factorization.teams import WIDEST_PANEL
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.launch.steps import StepOperand, StepProgram, reads, updates_atomically, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, constant, iota

# The axes are b for the batch, i for the rows, j for the columns, and k and l for those of a diagonal block. The two
# indices are iotas, which tell an element where it lies in its matrix however the launcher has cut that.
OUT, X = writes("out", "b", "i", "j"), reads("x", "b", "i", "j")
ROW_INDEX, COLUMN_INDEX = reads("row_index", "i"), reads("column_index", "j")
EACH_ELEMENT = {"b": 1, "i": 1, "j": 1}

SolveMode: TypeAlias = Literal["pivoting", "hermitian", "divides", "adjugate", "reflection"]
_SOLVE_OPERANDS: dict[SolveMode, list[StepOperand]] = {
    "pivoting": [reads("swaps", "b", "k")],
    "hermitian": [writes("multipliers", "b", "k", "j")],
    "divides": [updates_atomically("singular")],
    "adjugate": [],
    "reflection": [COLUMN_INDEX],
}
_FILL = StepProgram(
    Template("families/factorization/matrix_fill.wgsl"),
    [OUT, X, ROW_INDEX, COLUMN_INDEX],
    tiles={"b": 1, "i": 1, "j": 4},
)


def in_fours(length: int) -> int:
    return ceil_divide(length, 4) * 4


def diagonal_of(x: GpuArray) -> GpuArray:
    (batch, *sides), (apart, down, across) = x.shape, x.layout.strides
    return x.as_strided((batch, min(sides)), (apart, down + across), x.layout.offset)


def positions(x: GpuArray, axis: int = 1) -> GpuArray:
    return iota(x.context, (x.shape[axis],))


def copy_into(out: GpuArray, x: GpuArray) -> GpuArray:
    """Copy x to the first rows and columns of `out`, and return that."""
    launch(COPY, out[:, : x.shape[1], : x.shape[2]], x)
    return out


def fill_identity(out: GpuArray) -> GpuArray:
    ones = constant(out.context, 1, out.dtype).broadcast_to(out.shape)
    _FILL(out, ones, positions(out), positions(out, 2), keeps_upper=False)
    return out


def upper_triangle(x: GpuArray) -> GpuArray:
    out = x.new_empty(*x.shape)
    _FILL(out, x, positions(out), positions(out, 2), keeps_upper=True)
    return out


@functools.cache
def _solve_step(mode: SolveMode, registers: int) -> StepProgram:
    return StepProgram(
        Template("families/factorization/triangular_solve.wgsl"),
        [
            writes("out", "b", "k", "j"),
            writes("x", "b", "i", "j"),
            reads("triangle", "b", "k", "l"),
            *_SOLVE_OPERANDS[mode],
        ],
        tiles={"b": 1, "j": 1},
        work=4 * registers**2,
        registers=registers,
        shifts=tuple((i - 1, i) for i in range(1, registers)),
        **{str(each): each == mode for each in _SOLVE_OPERANDS},
    )


def solve_triangle(
    mode: SolveMode, x: GpuArray, triangle: GpuArray, *others: GpuArray, is_reversed: bool = False
) -> GpuArray:
    """Solve for the first rows of x in place, and return a copy of them. See triangular_solve.wgsl for the modes.

    The triangle is the lower one of a small block, or with `is_reversed` the upper.
    """
    batch, size, _ = triangle.shape
    out = solved = x.new_empty(batch, size, x.shape[2])
    if is_reversed:
        out, x, triangle = out[:, ::-1], x[:, ::-1], triangle[:, ::-1, ::-1]
    step = _solve_step(mode, next(each for each in (4, 16, WIDEST_PANEL) if size <= each))
    step(out, x, triangle, *others, is_reversed=is_reversed)
    return solved


@functools.cache
def _update_step(mode: str | None) -> StepProgram:
    return StepProgram(
        Template("families/factorization/update.wgsl"),
        [
            writes("out", "b", "i", "j", vectorized=True),
            reads("left", "b", "k", "i", vectorized=True),
            reads("right", "b", "k", "j", vectorized=True),
            ROW_INDEX,
            COLUMN_INDEX,
            *[reads("pivots", "b", "k")] * (mode == "adjugate"),
        ],
        tiles={"b": 1, "i": 4, "j": 4},
        work=48 * WIDEST_PANEL,
        **{each: each == mode for each in ("hermitian", "adjugate", "reflection")},
    )


def update(
    out: GpuArray,
    left: GpuArray,
    right: GpuArray,
    *pivots: GpuArray,
    mode: Literal["hermitian", "adjugate", "reflection"] | None = None,
    first_column: int = 0,
) -> None:
    """``out -= left.mT @ right``. See update.wgsl for the modes. Columns are counted from `first_column`."""
    columns = iota(out.context, (first_column + out.shape[2],))[first_column:]
    _update_step(mode)(out, left, right, positions(out), columns, *pivots)
