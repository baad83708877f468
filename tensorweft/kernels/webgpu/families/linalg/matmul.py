"""The matmul generator.

A *line* is a row of `a` or a column of `b`, so that one loader serves both. The variants differ in their tile:
in registers, with one row or column for a matrix-vector product, or fed through workgroup memory, to ordinary
arithmetic or to matrix units. Any of them can split the contraction into parts, whose products are then summed.

A large tile is slow to compile, so it has one way of loading, in whole quads: an operand that does not fit is copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, along, matmul_shape
from tensorweft.kernel_names import Add, MatMul
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, aligned_axes, ceil_divide, is_in_pairs
from tensorweft.kernels.webgpu.codegen.storage import TYPES, Operand, wgsl_type
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.tiles import SIDE, Panel, variant_of
from tensorweft.kernels.webgpu.families.reduction.kernels import reduce
from tensorweft.kernels.webgpu.launch.launcher import launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.launch.steps import Step, grid
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.runtime.pacing import WORK_PER_BYTE
from tensorweft.kernels.webgpu.tuning.defaults import Tile, Tuning

_MOVE = Step("move", "=out:bck x:bck", grid(b=1, c=1, k=16))
_SMALL_WORK = 2**18  # multiply-adds: smaller products share one shader, however they are aligned
_WIDE_WORK = {"complex64": 4, "int64": 16, "uint64": 16}  # of one multiply-add
_LONGEST_TURN = 32
_LONGEST_PART = 8192  # bounds rounding errors, and loops: lavapipe ends them after 65,535 iterations


@dataclass(frozen=True)
class Product:
    """Launch it with the output (..., parts, M, N), a (..., M, K) and b (..., K, N)."""

    tile: Tile
    part: int
    quads: bool
    """Whether to load vectors where the layout allows."""
    operands: ClassVar[int] = 3

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        """`after` are the operands of an epilogue, in the output's shape."""
        out, a, b = layouts
        *batch, parts, rows, columns = out.shape
        panels = Panel.of("a", a, -2, -1, self.tile.rows).limited(self.quads), self.right_panel(b)
        run = 4 * self.tile.steps if panels[1].along_depth else self.tile.columns
        if self.tile.rows == 1 and panels[1].quads and run % 8 == 0 and is_in_pairs(b, tuning):
            panels = panels[0], panels[1]._replace(width=8)
        side = SIDE if self.tile.shared else 1
        down = ceil_divide(rows, self.tile.rows * side)
        across = ceil_divide(columns, self.tile.columns * side * self.tile.crew)
        walk = Walk.over(
            (*batch, parts),
            {
                **{name: each.strides[:-2] for name, each in {"out": out, **after}.items()},
                "a": (*a.strides_in(out.shape[1:])[:-2], a.strides[-1] * self.part),
                "b": (*b.strides_in(out.shape[1:])[:-2], b.strides[-2] * self.part),
                "start": (*[0] * len(batch), self.part),
            },
        )
        params = {
            "depth": a.shape[-1],
            "part": self.part,
            "down": down,
            "across": across,
            "a_lines": rows,
            "a_line_step": a.strides[-2],
            "a_depth_step": a.strides[-1],
            "b_lines": columns,
            "b_line_step": b.strides[-1],
            "b_depth_step": b.strides[-2],
        }
        for name, each in {"out": out, **after}.items():
            params[f"{name}_row_step"], params[f"{name}_column_step"] = each.strides[-2:]
        operands = [Operand("out", out.dtype, "write")]
        for panel, x in zip(panels, (a, b), strict=True):
            operands.append(Operand(panel.name, x.dtype, quads=panel.quads, paired=panel.width == 8))
        operands += [Operand(name, each.dtype) for name, each in after.items()]
        value_type = wgsl_type(a.dtype)
        holes = {
            "has_epilogue": False,
            "type": value_type,
            "windows": False,
            "results": ("out", *after),
            "panels": tuple(panel[:3] for panel in panels),
            "plain_panels": tuple(panel for panel in panels if not panel.loader),
            "crew": self.tile.crew,
            "rows": self.tile.rows,
            "columns": self.tile.columns,
            "lower_elements": range(self.tile.columns, self.tile.rows * self.tile.columns),
        }
        variant = variant_of(self.tile, panels, value_type)
        members = variant.workgroup if self.tile.shared else self.tile.crew
        invocations = math.prod(batch) * parts * down * across * members
        outputs = self.tile.rows * self.tile.columns * side**2 * self.tile.crew // members
        streamed = WORK_PER_BYTE * sum(map(bytes_in, layouts)) // invocations  # what bounds a vector times a matrix
        return Shader(
            f"matmul {variant.template}",
            {**holes, **variant.holes},
            operands,
            walk,
            params,
            invocations,
            work=max(outputs * min(self.part, a.shape[-1]) * _WIDE_WORK.get(value_type, 1), streamed),
            workgroup=variant.workgroup,
            extensions=variant.extensions,
            counted_work=max(out.size // parts * a.shape[-1] // invocations, streamed),
            is_output_new=True,
        )

    def right_panel(self, b: Layout) -> Panel:
        return Panel.of("b", b, -1, -2, self.tile.columns).limited(self.quads)

    def prepared(self, a: GpuArray, b: GpuArray) -> tuple[GpuArray, GpuArray]:
        if not self.tile.is_large:
            return a, b
        return in_quads(a, -2, -1), b if self.right_panel(b.layout).loader else in_quads(b, -1, -2)

    def would_copy(self, a: GpuArray, b: GpuArray) -> bool:
        right = self.right_panel(b.layout)
        return self.tile.is_large and not (Panel.of("a", a.layout, -2, -1, 4).quads and (right.quads or right.loader))

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        out, a, b = layouts
        row, column, depth = Axis("row"), Axis("column"), Axis("depth", self.part)
        return [
            [*aligned_axes(out.shape, inner=3), Axis("depth"), row, column],
            [*aligned_axes(a.shape, inner=2), row, depth],
            [*aligned_axes(b.shape, inner=2), depth, column],
        ]


class Contraction(NamedTuple):
    """A job for the generator."""

    kind: type[Product]
    a: GpuArray
    b: GpuArray
    shape: Shape
    """The output's, less the axis of the parts."""
    columns: int
    extras: tuple[GpuArray, ...] = ()

    @staticmethod
    def of(a: GpuArray, b: GpuArray) -> "Contraction":
        """A matrix times a vector is computed as the vector times its transpose, which has the same elements."""
        if b.shape[-1] == 1:
            a, b = _transposed(b), _transposed(a)
        return Contraction(Product, a, b, matmul_shape(a.shape, b.shape), b.shape[-1])

    def program(self, dtype: DType) -> Product:
        """Only a result of 16 bits may be computed in 16 bits."""
        factors = dtype if dtype.kind == "f" else self.a.dtype, self.b.dtype
        tuning, rows, columns, depth = self.a.context.tuning, self.shape[-2], self.columns, self.a.shape[-1]
        outputs = math.prod(self.shape)
        tile = Tile(1 if rows == 1 else 4, 1 if columns == 1 else 4)
        if self.a.dtype.itemsize <= 4:  # 64-bit tiles would overflow registers and workgroup memory
            tile = tuning.tile_for(rows, columns, outputs * depth, *factors) or tile
        if rows == 1 and self.kind is Product and outputs * depth >= _SMALL_WORK and depth % _LONGEST_TURN == 0:
            panel = Panel.of("b", self.b.layout, -1, -2, 4)
            wanted = tuning.vector_tiles[panel.along_depth]
            tile = wanted if panel.quads and wanted.suits(*factors) else tile
        parts = ceil_divide(tuning.busy * tile.rows * tile.columns, outputs)
        length = min(max(ceil_divide(depth, parts), tuning.shortest_part), _LONGEST_PART)
        return self.kind(tile, in_turns(length), quads=tile.is_large or outputs * depth >= _SMALL_WORK)


def in_turns(length: int) -> int:
    """The length of a part that covers so much, which every tile takes in whole turns."""
    return ceil_divide(length, _LONGEST_TURN) * _LONGEST_TURN


def _transposed(x: GpuArray) -> GpuArray:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def padded(x: GpuArray) -> GpuArray:
    """A row-major copy, with zeros that fill its last two axes up to whole quads."""
    *batch, rows, columns = x.shape
    out = full(x.context, (math.prod(batch), ceil_divide(rows, 4) * 4, ceil_divide(columns, 4) * 4), 0, x.dtype)
    _MOVE(out[:, :rows, :columns], reshape_in_buffer(x, (math.prod(batch), rows, columns)))
    return out.with_shape((*batch, *out.shape[1:]))


def in_quads(x: GpuArray, line_axis: int, depth_axis: int) -> GpuArray:
    """`x`, or a copy that runs the same way in memory, can be loaded in quads, and has a contraction of whole quads."""
    panel = Panel.of("x", x.layout, line_axis, depth_axis, 4)
    if panel.quads:
        return x
    x = x[*(slice(None if stride else 1) for stride in x.layout.strides[:-2]),]  # copy a broadcast batch once
    copy = padded(x) if (depth_axis if panel.along_depth else line_axis) == -1 else _transposed(padded(_transposed(x)))
    return copy.sliced(along(copy.shape, x.ndim + line_axis, range(x.shape[line_axis])))


def contract(job: Contraction, dtype: DType) -> GpuArray:
    program, shape = job.program(dtype), job.shape
    a, b = program.prepared(job.a, job.b)
    parts, partial = ceil_divide(a.shape[-1], program.part), TYPES[dtype].computed_as
    out = allocate(a.context, (*shape[:-2], parts, *shape[-2:]), dtype if parts == 1 else partial)
    launch(program, out, a, b, *job.extras)
    return out.with_shape(shape) if parts == 1 else reduce(Add, out, (len(shape) - 2,), dtype)


@register_kernel(MatMul, "webgpu")
def matmul(a: GpuArray, b: GpuArray, dtype: DType) -> GpuArray:
    shape = matmul_shape(a.shape, b.shape)
    return (
        contract(Contraction.of(a, b), dtype).with_shape(shape)
        if a.size and b.size
        else full(a.context, shape, 0, dtype)
    )
