"""Reductions, as passes that each reduce every chunk of the last axis to one element.

Lengths and the invocations in a task are uniforms, and partial results have the result's dtype where they can, so that
one shader usually serves every pass of every size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, along, without_axes
from tensorweft.kernels.webgpu.codegen.program import (
    IndexSpace,
    Shader,
    SplitAxis,
    aligned_axes,
    can_load_eight,
    ceil_divide,
)
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.launch.launcher import apply, launch
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.launch.planning import binding_starts
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout, Strides, axis_last, for_reduction, sliced
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

CHUNK = 256
"""The elements that one invocation takes of a short or strided axis."""

_REDUCE = Template("families/reduction/reduce.wgsl")
_REDUCE_COLUMNS = Template("families/reduction/reduce_columns.wgsl")
_MANY = 2**20  # elements: fewer are not worth a shader of their own
_FROM_SCALED = Map(("x",), {"complex64": "from_scaled(x)"}, typed=True)


def chunk_space(
    x: Layout, chunk: int, rank: int, chunked: Mapping[str, Layout], per_chunk: Mapping[str, Layout]
) -> IndexSpace:
    """A task for each chunk of x's last axis, in the order of x's memory.

    `chunked` are other operands of x's shape, and `per_chunk` have an element for each chunk. ``offsets.start`` is
    where on the axis a chunk begins. The space has `rank` axes however many could merge, since their number is part of
    the shader.
    """

    def by_chunks(strides: Strides) -> Strides:
        return (*strides[:-1], strides[-1] * chunk)

    strides = {
        "start": by_chunks((*[0] * len(x.shape[:-1]), 1)),
        **{name: by_chunks(layout.strides) for name, layout in {"x": x, **chunked}.items()},
        **{name: layout.strides for name, layout in per_chunk.items()},
    }
    lengths, steps = IndexSpace.over(chunked_shape(x.shape, chunk), strides, follow="x")
    missing = rank - len(lengths)
    return IndexSpace([1] * missing + lengths, {name: [0] * missing + each for name, each in steps.items()})


def chunked_shape(shape: Shape, chunk: int) -> Shape:
    return (*shape[:-1], ceil_divide(shape[-1], chunk))


def chunk_axes(layout: Layout, unit: int) -> list[SplitAxis | None]:
    return [*aligned_axes(layout.shape, inner=1), SplitAxis("chunk", unit)]


@dataclass(frozen=True)
class Reduce:
    """Launch it with the output and x; to find positions, also with the output's positions and x's."""

    accumulator: Accumulator
    rank: int
    """That of the first pass, which later passes keep so that they share its shader."""
    vectorized: bool
    invocations_per_task: int
    chunk: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, *positions = layouts
        operands = [Operand("out", out.dtype, "write"), Operand("x", x.dtype, vectorized=self.vectorized)]
        uniforms = {
            "length": x.shape[-1],
            "chunk": self.chunk,
            "invocations_per_task": self.invocations_per_task,
            "x_stride": x.strides[-1],
        }
        chunked, per_chunk = {}, {"out": out}
        if positions:
            per_chunk["found"], chunked["positions"] = positions
            operands += [Operand("found", dtypes.int32, "write"), Operand("positions", dtypes.int32)]
            uniforms["positions_stride"] = positions[1].strides[-1]
        parameters = self.accumulator.parameters(x.dtype, with_position=bool(positions), compensates=True)
        unrolled = self.vectorized and parameters["compensated"]
        code = _REDUCE.fill(
            **parameters, is_cooperative=self.invocations_per_task > 1, vectorized=self.vectorized, unrolled=unrolled
        )
        space = chunk_space(x, self.chunk, self.rank, chunked, per_chunk)
        work = 32 * self.chunk // self.invocations_per_task
        shader = Shader(code, operands, space, uniforms, out.size * self.invocations_per_task, work)
        return shader.for_workgroup_reduce(self.invocations_per_task, tuning, str(parameters["type"]))

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [chunk_axes(layout, self.chunk if i % 2 else 1) for i, layout in enumerate(layouts)]


@dataclass(frozen=True)
class ReduceColumns:
    """Launch it with the output and x, whose last axis but one is contiguous, and a multiple of `columns` long."""

    accumulator: Accumulator
    columns: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        axis = len(layouts[0].shape) - 2
        out, x = (sliced(each, along(each.shape, axis, range(0, each.shape[axis], self.columns))) for each in layouts)
        load_width = 8 if self.columns % 8 == 0 and can_load_eight(layouts[1], tuning) else 4
        code = _REDUCE_COLUMNS.fill(
            **self.accumulator.parameters(x.dtype, compensates=True),
            columns=self.columns,
            load_width=load_width,
            loads=tuple((first, range(first, first + load_width)) for first in range(0, self.columns, load_width)),
        )
        operands = [
            Operand("out", out.dtype, "write"),
            Operand("x", x.dtype, vectorized=True, by_eight=load_width == 8),
        ]
        uniforms = {
            "length": x.shape[-1],
            "chunk": CHUNK,
            "x_stride": x.strides[-1],
            "out_stride": layouts[0].strides[-2],
        }
        space = chunk_space(x, CHUNK, len(x.shape), {}, {"out": out})
        return Shader(code, operands, space, uniforms, out.size, 32 * CHUNK * self.columns)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [
            [*aligned_axes(x.shape, inner=2), SplitAxis("column", self.columns), SplitAxis("chunk", unit)]
            for x, unit in zip(layouts, (1, CHUNK), strict=True)
        ]


def by_columns(accumulator: Accumulator, x: GpuArray) -> GpuArray | None:
    """The result of a first pass by `ReduceColumns`, or None unless `x` is large and in whole vec4s along its axis -2.

    It must also need few bindings, or the launcher might copy it into another order.
    """
    columns, strides = x.context.tuning.reduction_columns, x.layout.strides
    if x.size < _MANY or x.ndim < 2 or x.shape[-2] % columns or x.shape[-1] * columns < CHUNK or strides[-2] != 1:
        return None
    is_aligned = all(each % 4 == 0 for each in (x.layout.offset, *strides[:-2], strides[-1]))
    if not (is_aligned and 1 <= len(binding_starts(x.layout, x.context.limits.binding_size)) <= 3):
        return None
    out = allocate(x.context, chunked_shape(x.shape, CHUNK), accumulator.partial)
    launch(ReduceColumns(accumulator, columns), out, x)
    return out


def _is_vectorizable(x: GpuArray) -> bool:
    return x.layout.source == "buffer" and x.layout.strides[-1] == 1


def _next_pass(accumulator: Accumulator, rank: int, vectorized: bool, x: GpuArray) -> tuple[Reduce, Shape]:
    """The program for x's last axis, and the shape that it leaves."""
    tuning = x.context.tuning
    invocations_per_task, chunk = 1, CHUNK
    if vectorized and x.shape[-1] > CHUNK:  # a chunk of the widest dtype leaves half a binding for alignment
        invocations_per_task = tuning.reduction_invocations
        chunk = min(tuning.reduction_chunk, x.context.limits.binding_size // 16)
    return Reduce(accumulator, rank, vectorized, invocations_per_task, chunk), chunked_shape(x.shape, chunk)


def reduce(combiner: str, x: GpuArray, axes: tuple[int, ...], dtype: DType) -> GpuArray:
    shape = without_axes(x.shape, axes)
    if x.size == 0:
        return full(x.context, shape, int(combiner == names.Multiply), dtype)
    accumulator = Accumulator(combiner, dtype)
    x, partial = x.view(for_reduction(x.layout, axes)), accumulator.partial
    rank, vectorized = x.ndim, _is_vectorizable(x)
    while True:
        if not (out := by_columns(accumulator, x)):
            program, left = _next_pass(accumulator, rank, vectorized, x)
            launch(program, out := allocate(x.context, left, partial), x)
        if out.shape == (*shape, 1):
            out = out.with_shape(shape)
            return apply(_FROM_SCALED, shape, dtype, out) if accumulator.scaled else cast(out, dtype)
        x = out.view(for_reduction(out.layout, tuple(range(len(shape), out.ndim))))


def _find(combiner: str, x: GpuArray, axis: int) -> GpuArray:
    """The position of the first extreme along an axis."""
    accumulator = Accumulator(combiner, x.dtype)
    x = x.view(axis_last(x.layout, axis))
    positions = iota(x.context, x.shape[-1:], dtypes.int32).broadcast_to(x.shape)
    vectorized = _is_vectorizable(x)
    while True:
        program, left = _next_pass(accumulator, x.ndim, vectorized, x)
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
