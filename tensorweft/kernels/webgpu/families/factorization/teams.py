"""The program in which a *team* of invocations factors a small matrix in workgroup memory, or a panel in place."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import (
    WORKGROUP_SIZE,
    IndexSpace,
    Shader,
    SplitAxis,
    ceil_power_of_two,
)
from tensorweft.kernels.webgpu.codegen.storage import Access, Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

WIDEST_PANEL = 32
_MOST_PANEL_WORK = 2**16  # for one invocation: it bounds the time, and loops, which lavapipe ends after 65,535
_MOST_SMALL_WORK = 2**15
_MOST_OWN_ROWS = 16  # an invocation takes no more so that a batch can have smaller teams
_PARTIALS_BYTES = 8 * WORKGROUP_SIZE
_SHARED_BYTES = 8192  # several matrices in a workgroup take no more, so that several workgroups fit on a core


class TeamKernel(NamedTuple):
    """A template that includes team.wgsl. Its operands are stacks of matrices, vectors or numbers, or one flag.

    The shader gets ``offsets.x``, ``params.x_stride_i`` and ``params.x_stride_j`` for an operand x.
    """

    template: Template
    operands: tuple[tuple[str, Access], ...]
    parameters: tuple[tuple[str, bool], ...] = ()

    @staticmethod
    def of(name: str, operands: dict[str, Access], **parameters: bool) -> "TeamKernel":
        return TeamKernel(Template(f"families/factorization/{name}"), (*operands.items(),), (*parameters.items(),))

    def __call__(self, *arrays: GpuArray, rows: int, columns: int, **uniforms: int) -> None:
        """The team's matrix has `rows` and `columns`. It is the operand "panel", or else in workgroup memory."""
        launch(_TeamProgram(self, rows, columns, (*uniforms.items(),)), *arrays)


class _TeamProgram(NamedTuple):
    kernel: TeamKernel
    rows: int
    columns: int
    uniforms: tuple[tuple[str, int], ...]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        rows, columns, batch, dtype = self.rows, self.columns, layouts[0].shape[0], layouts[0].dtype
        is_panel, elements = self.kernel.operands[0][0] == "panel", _elements_in_memory(rows, columns)
        size = tuning.panel_invocations if is_panel else _small_workgroup(tuning)
        team = min(ceil_power_of_two(rows if is_panel else max(rows, columns // 2)), size)
        own_bytes = 0 if is_panel else elements * dtype.itemsize
        while team > 1 and batch * team > tuning.full_occupancy and 2 * max(rows, columns) <= _MOST_OWN_ROWS * team:
            if 2 * size // team * own_bytes > _SHARED_BYTES:
                break
            team //= 2
        while size // team * own_bytes > _SHARED_BYTES and team < size:
            team *= 2
        most = (tuning.workgroup_bytes - _PARTIALS_BYTES) // dtype.itemsize
        capacity = 0 if is_panel else min(_capacity_for(size // team * elements), most)

        uniforms = {"rows": rows, "columns": columns, "team": team, "pitch": columns | 1, "matrix_elements": elements}
        operands, strides = [], {}
        for (name, access), layout in zip(self.kernel.operands, layouts, strict=True):
            operands.append(Operand(name, layout.dtype, access))
            if layout.shape:
                strides[name] = [layout.strides[0]]
                uniforms |= {
                    f"{name}_stride_{axis}": step for axis, step in zip("ij", layout.strides[1:], strict=False)
                }
        code = self.kernel.template.fill(
            is_complex=dtype.kind == "c", capacity=capacity, is_cooperative=team > 1, **dict(self.kernel.parameters)
        )
        work = min(rows, columns) * (256 + dtype.itemsize * rows * columns // team)
        uniforms.update(self.uniforms)
        return Shader(code, operands, IndexSpace([batch], strides), uniforms, batch * team, work, size)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[None if axis else SplitAxis("batch") for axis in range(len(each.shape))] for each in layouts]


def _small_workgroup(tuning: Tuning) -> int:
    return min(tuning.panel_invocations, WORKGROUP_SIZE)


def _elements_in_memory(rows: int, columns: int) -> int:
    """With a row for QR's taus. Rows and matrices lie an odd distance apart, and so start in different banks."""
    return (rows + 1) * (columns | 1) | 1


def _capacity_for(elements: int) -> int:
    """A power of two or three quarters of one, so that few shaders are compiled and little memory is wasted."""
    whole = ceil_power_of_two(max(elements, 1024))
    return whole * 3 // 4 if 1024 < elements <= whole * 3 // 4 else whole


def is_small(x: GpuArray, rows: int, columns: int) -> bool:
    """Whether a team can work on a matrix of this shape, and of the dtype of x, in workgroup memory."""
    tuning, nbytes = x.context.tuning, _elements_in_memory(rows, columns) * x.dtype.itemsize
    is_quick = rows * columns * min(rows, columns) <= _MOST_SMALL_WORK * _small_workgroup(tuning)
    return is_quick and nbytes <= min(tuning.workgroup_bytes - _PARTIALS_BYTES, x.context.limits.binding_size)


def block_width(x: GpuArray) -> int:
    """The side of a diagonal block, which must fit in one binding."""
    return panel_width(x, WIDEST_PANEL) or 4


def panel_width(x: GpuArray, rows: int) -> int | None:
    """The columns of a panel with these `rows` that a workgroup factors quickly, in one binding. None if under four."""
    tuning = x.context.tuning
    own_rows = rows // tuning.panel_invocations
    for width in (WIDEST_PANEL, 16, 8, 4):
        is_quick = width <= tuning.panel_columns and own_rows * width * (width + 8) <= _MOST_PANEL_WORK
        if is_quick and rows * width * x.dtype.itemsize <= x.context.limits.binding_size:
            return width
    return None
