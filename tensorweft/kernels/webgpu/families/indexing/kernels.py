"""Slices, gathers and scatters.

Scatter-add gives the same bits on every run. WGSL has no float atomics, and their order would show in the result,
so floats are added as 64-bit integers: each destination first finds its largest update, which fixes the scale.
"""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.deferred_errors import Failure
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Index, Shape, along, with_length
from tensorweft.kernel_names import Assign, Complex, Imag, Real, Scatter, ScatterAdd, Slice, Take
from tensorweft.kernels.webgpu.codegen.expressions import conversion
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.assertions.kernels import STATUS_OPERAND, status_for
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.elementwise import PROGRAMS, cast
from tensorweft.kernels.webgpu.launch.launcher import apply, compact, launch
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/indexing/gather_scatter.wgsl")
_FROM_FIXED_POINT = Map(("total", "spare", "largest"), {"f32": "from_fixed_point(total, largest, spare)"})
_IF_LAST = Map(("last", "number", "x"), {"int64": "select(int64(0u, 1u), x, last == number)"})  # else out of range


class GatherScatter(NamedTuple):
    """Moves elements between `entries`, which has a row for each index along `axis`, and the `table` that they index.

    Launch it with the one of the two that is written, the other, the indices, and an iota along the table's axis. For
    "add_scaled" the largest update of each destination follows. With the `number` of a failure, the status words come
    last. If the launcher cuts the table, each piece ignores the indices outside it.
    """

    action: Literal["gather", "set", "add", "max", "add_scaled"]
    axis: int
    length: int
    """The length of the whole table along that axis."""
    spare_bits: int = 0
    """For "add_scaled": the bits of the fixed-point sums below the last bit of the largest update."""
    number: int | None = None
    counts_from_end: bool = True
    """Whether a negative index counts from the end. If not, it is out of range."""

    def shader(self, tuning: Tuning, *layouts: Layout, **inputs: Layout) -> Shader:
        """`inputs` are those of a fused expression that computes the entries to set. They have the entries' shape."""
        asserts = self.number is not None
        out, x, indices, positions, *scales = layouts[: len(layouts) - asserts]
        gathers = self.action == "gather"
        entries, table = (out, x) if gathers else (x, out)
        tables = dict(zip(("table", "largest"), (table, *scales), strict=False))
        strides = {
            "entries": entries.strides,
            "indices": with_length((0,) * len(out.shape), self.axis, indices.strides[0]),
            **{name: with_length(each.strides, self.axis, 0) for name, each in tables.items()},
            **{name: each.strides for name, each in inputs.items()},
        }
        if gathers:
            operands = [Operand("entries", as_bits(out.dtype), "write"), Operand("table", as_bits(x.dtype))]
        elif inputs:
            operands = [Operand("table", out.dtype, "write"), Operand("entries", x.dtype)]
        elif self.action == "set":
            operands = [Operand("table", as_bits(out.dtype), "write"), Operand("entries", as_bits(x.dtype))]
        else:
            operands = [Operand("table", out.dtype, "atomic"), Operand("entries", x.dtype)]
        operands += [Operand("indices", indices.dtype), Operand("positions", positions.dtype)]
        operands += [Operand("largest", each.dtype) for each in scales] + [STATUS_OPERAND] * asserts
        operands += [Operand(name, each.dtype) for name, each in inputs.items()]
        entry_type = wgsl_type(operands[0 if gathers else 1].dtype)
        to_bits = "magnitude_bits(x)" if entry_type == "f32" else conversion(entry_type, wgsl_type(as_bits(out.dtype)))
        code = _TEMPLATE.fill(
            **{action: action == self.action for action in ("gather", "set", "add", "max", "add_scaled")},
            definitions="",
            entry="entries_load(offsets.entries)",
            type=entry_type,
            to_bits=to_bits,
            widen_index=conversion(wgsl_type(indices.dtype), "int64"),
            signed_index=indices.dtype.kind == "i",
            asserts=asserts,
        )
        span = tuning.indexed_span
        uniforms = {
            "span": span,
            "length": self.length,
            "end": self.length * self.counts_from_end,
            "number": self.number or 0,
            "piece_rows": table.shape[self.axis],
            "spare_bits": self.spare_bits,
            **{f"{name}_stride": each.strides[self.axis] for name, each in tables.items()},
        }
        space = IndexSpace.over(entries.shape, strides)
        untouched = sum(max(bytes_in(x) - entries.size * x.dtype.itemsize, 0) for x in tables.values())
        invocations = ceil_divide(entries.size, span)
        return Shader(code, operands, space, uniforms, invocations, work=128 * span, untouched_bytes=untouched)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        entries, table = (
            [SplitAxis(label if axis == self.axis else axis) for axis in range(len(layouts[0].shape))]
            for label in ("entries", "table")
        )
        pair = [entries, table] if self.action == "gather" else [table, entries]
        last: Sequence[SplitAxis | None] = table if self.number is None else [None]
        return [*pair, [SplitAxis("entries")], [SplitAxis("table")], last][: len(layouts)]


register_kernel(Slice, "webgpu")(lambda x, index: x.sliced(index))


@register_kernel(Assign, "webgpu", in_place=True)
def assign(x: GpuArray, update: GpuArray, index: Index, out: GpuArray | None = None) -> GpuArray:
    if out is None:
        out = compact(x)
    launch(COPY, out.sliced(index), update)
    return out


@functools.lru_cache(maxsize=256)
def _asserting_gather(axis: int, length: int, number: int, from_end: bool) -> GatherScatter:
    return GatherScatter("gather", axis, length, 0, number, from_end)


@register_kernel(Take, "webgpu")
def take(x: GpuArray, indices: GpuArray, axis: int, assertion: tuple[bool, Failure] | None = None) -> GpuArray:
    """`assertion` checks the indices in the same dispatch: whether they may be negative, and the failure for a bad
    one."""
    context, length = x.context, x.shape[axis]
    out = allocate(context, with_length(x.shape, axis, indices.shape[0]), x.dtype)
    positions = iota(context, (length,))
    if assertion is None:
        launch(GatherScatter("gather", axis, length), out, x, indices, positions)
        return out
    with context.lock:
        number, status = status_for(context, assertion[1], indices.dtype)
        launch(_asserting_gather(axis, length, number, assertion[0]), out, x, indices, positions, status)
    return out


@register_kernel(Scatter, "webgpu", in_place=True)
def scatter(
    x: GpuArray, updates: GpuArray, indices: GpuArray, shape: Shape, axis: int, out: GpuArray | None = None
) -> GpuArray:
    out = compact(x) if out is None else out
    if x.size and updates.size:
        indices, positions = last_updates(indices, shape[axis]), iota(x.context, (shape[axis],))
        launch(GatherScatter("set", axis, shape[axis]), out.with_shape(shape), updates, indices, positions)
    return out


def last_updates(indices: GpuArray, length: int) -> GpuArray:
    """`indices`, with each that a later one repeats out of range, so that no two invocations write to one element."""
    context, count = indices.context, indices.size
    if count == 1:  # a single update, such as a new row of a cache, cannot collide
        return indices
    numbers, positions = iota(context, (count + 1,)).sliced((range(1, count + 1),)), iota(context, (length,))
    last, zero = allocate(context, (length,), dtypes.uint32), constant(context, 0, dtypes.uint32)
    launch(GatherScatter("set", 0, length), last, zero.broadcast_to((count,)), indices, positions)
    launch(GatherScatter("max", 0, length), last, numbers, indices, positions)
    return apply(_IF_LAST, (count,), dtypes.int64, take(last, indices, 0), numbers, cast(indices, dtypes.int64))


@register_kernel(ScatterAdd, "webgpu")
def scatter_add(updates: GpuArray, indices: GpuArray, axis: int, size: int) -> GpuArray:
    context, shape, count = updates.context, with_length(updates.shape, axis, size), indices.size
    if updates.size == 0:
        return full(context, shape, 0, updates.dtype)
    if updates.dtype.kind == "c":
        parts = (apply(PROGRAMS[name], updates.shape, dtypes.float32, updates) for name in (Real, Imag))
        return apply(PROGRAMS[Complex], shape, updates.dtype, *(scatter_add(p, indices, axis, size) for p in parts))
    positions = iota(context, (size,))
    if updates.dtype.kind != "f":
        sums = full(context, shape, 0, updates.dtype if updates.dtype.itemsize >= 4 else dtypes.int32)
        launch(GatherScatter("add", axis, size), sums, updates, indices, positions)
        return cast(sums, updates.dtype)
    if size > 4 * (count + 1):
        return _scatter_add_sparsely(updates, indices, axis, size)
    spare_bits = 63 - 24 - count.bit_length()  # 64 bits less the sign, a significand and the carries
    largest, sums = full(context, shape, 0, dtypes.float32), full(context, shape, 0, dtypes.int64)
    launch(GatherScatter("max", axis, size), largest, updates, indices, positions)
    launch(GatherScatter("add_scaled", axis, size, spare_bits), sums, updates, indices, positions, largest)
    return apply(_FROM_FIXED_POINT, shape, updates.dtype, sums, constant(context, spare_bits, dtypes.int32), largest)


def _scatter_add_sparsely(updates: GpuArray, indices: GpuArray, axis: int, size: int) -> GpuArray:
    """Keep sums only for the destinations that are updated, so that scratch memory follows the updates' size.

    Each of them gets the slot of its last update, counted from 1. Slot 0 is for all the others, and ends up zero.
    """
    context, count = updates.context, indices.size
    slots = full(context, (size,), 0, dtypes.uint32)
    numbers = iota(context, (count + 1,)).sliced((range(1, count + 1),))
    launch(GatherScatter("max", 0, size), slots, numbers, indices, iota(context, (size,)))
    sums = scatter_add(updates, take(slots, indices, 0), axis, count + 1)
    launch(COPY, sums.sliced(along(sums.shape, axis, range(1))), constant(context, 0, sums.dtype))
    return take(sums, slots, axis)
