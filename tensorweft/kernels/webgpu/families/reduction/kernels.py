"""Reductions, as passes that each shrink the last axis by a chunk's length.

Lengths and teams are uniforms, and partial results have the result's dtype where they can, so that one shader usually
serves every pass of every size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, along, without_axes
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, aligned_axes, ceil_divide, is_in_pairs
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.families.reduction.accumulators import Totals
from tensorweft.kernels.webgpu.launch.launcher import apply, launch
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.launch.planning import binding_starts
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout, Strides, axis_last, broadcast, for_reduction, sliced
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

CHUNK = 256
"""The elements that one invocation takes of a short or strided run."""

_MANY = 2**20  # elements: fewer are not worth a shader of their own
_FROM_SCALED = Map(("x",), {"complex64": "from_scaled(x)"}, typed=True)


def walk_chunks(
    x: Layout, chunk: int, rank: int, chunked: Mapping[str, Layout], per_chunk: Mapping[str, Layout]
) -> Walk:
    """A task for each chunk of x's last axis, neighbours in memory first. `start` is where on the axis it begins.

    The walk has `rank` axes however many of them merge, since their number is part of the shader.
    """

    def by_chunks(strides: Strides) -> Strides:
        return (*strides[:-1], strides[-1] * chunk)

    strides = {
        "start": by_chunks((*[0] * len(x.shape[:-1]), 1)),
        **{name: by_chunks(layout.strides) for name, layout in {"x": x, **chunked}.items()},
        **{name: layout.strides for name, layout in per_chunk.items()},
    }
    lengths, steps = Walk.over(chunked_shape(x.shape, chunk), strides, follow="x")
    missing = rank - len(lengths)
    return Walk([1] * missing + lengths, {name: [0] * missing + each for name, each in steps.items()})


def chunked_shape(shape: Shape, chunk: int) -> Shape:
    return (*shape[:-1], ceil_divide(shape[-1], chunk))


def chunk_axes(layout: Layout, unit: int) -> list[Axis | None]:
    return [*aligned_axes(layout.shape, inner=1), Axis("chunk", unit)]


@dataclass(frozen=True)
class Reduce:
    """Launch it with the output and x; to find positions, also with the output's positions and x's."""

    totals: Totals
    rank: int
    quads: bool
    team: int
    chunk: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, *positions = layouts
        operands = [Operand("out", out.dtype, "write"), Operand("x", x.dtype, quads=self.quads)]
        params = {"length": x.shape[-1], "chunk": self.chunk, "team": self.team, "x_step": x.strides[-1]}
        chunked, per_chunk = {}, {"out": out}
        if positions:
            per_chunk["found"], chunked["positions"] = positions
            operands += [Operand("found", dtypes.int32, "write"), Operand("positions", dtypes.int32)]
            params["positions_step"] = positions[1].strides[-1]
        holes = self.totals.holes(x.dtype, finds=bool(positions), compensates=True)
        holes["quads"] = self.quads
        holes["unrolled"] = self.quads and holes["compensated"]
        walk, work = walk_chunks(x, self.chunk, self.rank, chunked, per_chunk), 32 * self.chunk // self.team
        shader = Shader("accumulator reduce", holes, operands, walk, params, out.size * self.team, work)
        return shader.in_teams(self.team, tuning, str(holes["type"]))

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [chunk_axes(layout, self.chunk if i % 2 else 1) for i, layout in enumerate(layouts)]


@dataclass(frozen=True)
class ReduceColumns:
    """Launch it with the output and x, whose last axis but one is contiguous, and a multiple of `columns` long."""

    totals: Totals
    columns: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        axis = len(layouts[0].shape) - 2
        out, x = (sliced(each, along(each.shape, axis, range(0, each.shape[axis], self.columns))) for each in layouts)
        loaded = 8 if self.columns % 8 == 0 and is_in_pairs(layouts[1], tuning) else 4
        holes = self.totals.holes(x.dtype, compensates=True) | {"columns": self.columns, "loaded": loaded}
        holes["loads"] = tuple((first, range(first, first + loaded)) for first in range(0, self.columns, loaded))
        operands = [Operand("out", out.dtype, "write"), Operand("x", x.dtype, quads=True, paired=loaded == 8)]
        params = {"length": x.shape[-1], "chunk": CHUNK, "x_step": x.strides[-1], "out_step": layouts[0].strides[-2]}
        walk = walk_chunks(x, CHUNK, len(x.shape), {}, {"out": out})
        return Shader("accumulator reduce_columns", holes, operands, walk, params, out.size, 32 * CHUNK * self.columns)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [
            [*aligned_axes(x.shape, inner=2), Axis("column", self.columns), Axis("chunk", unit)]
            for x, unit in zip(layouts, (1, CHUNK), strict=True)
        ]


def by_columns(totals: Totals, x: GpuArray) -> GpuArray | None:
    """The first pass over the last axis, if `x` is large and has whole quads along the axis before.

    It must also need few bindings, or the launcher might copy it into another order.
    """
    columns, strides = x.context.tuning.columns, x.layout.strides
    if x.size < _MANY or x.ndim < 2 or x.shape[-2] % columns or x.shape[-1] < 16 or strides[-2] != 1:
        return None
    is_aligned = all(each % 4 == 0 for each in (x.layout.offset, *strides[:-2], strides[-1]))
    if not (is_aligned and 1 <= len(binding_starts(x.layout, x.context.limits.binding_size)) <= 3):
        return None
    out = allocate(x.context, chunked_shape(x.shape, CHUNK), totals.partial)
    launch(ReduceColumns(totals, columns), out, x)
    return out


def _reads_quads(x: GpuArray) -> bool:
    return x.layout.source == "buffer" and x.layout.strides[-1] == 1


def _next_pass(totals: Totals, rank: int, quads: bool, x: GpuArray) -> tuple[Reduce, Shape]:
    """The program for x's last axis, and the shape that it leaves."""
    tuning = x.context.tuning
    team, chunk = 1, CHUNK
    if quads and x.shape[-1] > CHUNK:  # a chunk of the widest dtype leaves half a binding for alignment
        team, chunk = tuning.team, min(tuning.team_chunk, x.context.limits.binding_size // 16)
    return Reduce(totals, rank, quads, team, chunk), chunked_shape(x.shape, chunk)


def reduce(combiner: str, x: GpuArray, axes: tuple[int, ...], dtype: DType) -> GpuArray:
    shape = without_axes(x.shape, axes)
    if x.size == 0:
        return full(x.context, shape, int(combiner == names.Multiply), dtype)
    totals = Totals(combiner, dtype)
    x, partial = x.view(for_reduction(x.layout, axes)), totals.partial
    rank, quads = x.ndim, _reads_quads(x)
    while True:
        if not (out := by_columns(totals, x)):
            program, left = _next_pass(totals, rank, quads, x)
            launch(program, out := allocate(x.context, left, partial), x)
        if out.shape == (*shape, 1):
            out = out.with_shape(shape)
            return apply(_FROM_SCALED, shape, dtype, out) if totals.scaled else cast(out, dtype)
        x = out.view(for_reduction(out.layout, tuple(range(len(shape), out.ndim))))


def _find(combiner: str, x: GpuArray, axis: int) -> GpuArray:
    totals = Totals(combiner, x.dtype)
    x = x.view(axis_last(x.layout, axis))
    positions = iota(x.context, x.shape[-1:], dtypes.int32)
    positions = positions.view(broadcast(positions.layout, x.shape))
    quads = _reads_quads(x)
    while True:
        program, left = _next_pass(totals, x.ndim, quads, x)
        out, found = allocate(x.context, left, x.dtype), allocate(x.context, left, dtypes.int32)
        launch(program, out, x, found, positions)
        if left[-1] == 1:
            return found.with_shape(left[:-1])
        x, positions = out, found


register_kernel(names.Sum, "webgpu")(lambda x, axes, dtype: reduce(names.Add, x, axes, dtype))
register_kernel(names.Prod, "webgpu")(lambda x, axes, dtype: reduce(names.Multiply, x, axes, dtype))
register_kernel(names.Max, "webgpu")(lambda x, axes: reduce(names.Maximum, x, axes, x.dtype))
register_kernel(names.Min, "webgpu")(lambda x, axes: reduce(names.Minimum, x, axes, x.dtype))
register_kernel(names.ArgMax, "webgpu")(lambda x, axis: _find(names.Maximum, x, axis))
register_kernel(names.ArgMin, "webgpu")(lambda x, axis: _find(names.Minimum, x, axis))
