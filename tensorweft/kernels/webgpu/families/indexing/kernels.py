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
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.families.assertions.kernels import STATUS_OPERAND, status_for
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.elementwise import PROGRAMS, cast
from tensorweft.kernels.webgpu.launch.launcher import apply, compact, launch
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout, broadcast
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_FROM_FIXED_POINT = Map(("total", "spare", "largest"), {"f32": "from_fixed_point(total, largest, spare)"})
_IF_LAST = Map(("last", "number", "x"), {"int64": "select(int64(0u, 1u), x, last == number)"})  # else out of range


class Indexed(NamedTuple):
    """Moves elements between a *list*, with an entry for each index along `axis`, and the *table* they point into.

    Launch it with the written one of the two, the other, the indices, an iota along the table's axis, and for
    "add_scaled" the largest update of each destination. A piece of the table ignores the indices outside it.
    With the `number` of a failure, the status words come last.
    """

    action: Literal["gather", "set", "add", "max", "add_scaled"]
    axis: int
    length: int
    """Of the whole table."""
    spare_bits: int = 0
    number: int | None = None
    counts_from_end: bool = True

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        asserts = self.number is not None
        out, x, indices, positions, *scales = layouts[: len(layouts) - asserts]
        gathers = self.action == "gather"
        entries, table = (out, x) if gathers else (x, out)
        tables = dict(zip(("table", "largest"), (table, *scales), strict=False))
        strides = {
            "entries": entries.strides,
            "indices": with_length((0,) * len(out.shape), self.axis, indices.strides[0]),
            **{name: with_length(each.strides, self.axis, 0) for name, each in tables.items()},
        }
        if gathers:
            operands = [Operand("entries", as_bits(out.dtype), "write"), Operand("table", as_bits(x.dtype))]
        elif self.action == "set":
            operands = [Operand("table", as_bits(out.dtype), "write"), Operand("entries", as_bits(x.dtype))]
        else:
            operands = [Operand("table", out.dtype, "atomic"), Operand("entries", x.dtype)]
        operands += [Operand("indices", indices.dtype), Operand("positions", positions.dtype)]
        operands += [Operand("largest", each.dtype) for each in scales] + [STATUS_OPERAND] * asserts
        entry_type = wgsl_type(operands[0 if gathers else 1].dtype)
        holes = {
            **{action: action == self.action for action in ("gather", "set", "add", "max", "add_scaled")},
            "type": entry_type,
            "to_bits": "magnitude_bits(x)"
            if entry_type == "f32"
            else conversion(entry_type, wgsl_type(as_bits(out.dtype))),
            "widen_index": conversion(wgsl_type(indices.dtype), "int64"),
            "asserts": asserts,
            "signed_index": indices.dtype.kind == "i",
        }
        span = tuning.indexed_span
        params = {
            "span": span,
            "length": self.length,
            "end": self.length * self.counts_from_end,
            "number": self.number or 0,
            "held": table.shape[self.axis],
            "spare_bits": self.spare_bits,
            **{f"{name}_step": each.strides[self.axis] for name, each in tables.items()},
        }
        walk = Walk.over(entries.shape, strides)
        template = "gather_scatter status" if asserts else "gather_scatter"
        return Shader(template, holes, operands, walk, params, ceil_divide(entries.size, span), work=128 * span)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        entries, table = (
            [Axis(label if axis == self.axis else axis) for axis in range(len(layouts[0].shape))]
            for label in ("entries", "table")
        )
        pair = [entries, table] if self.action == "gather" else [table, entries]
        last: Sequence[Axis | None] = table if self.number is None else [None]
        return [*pair, [Axis("entries")], [Axis("table")], last][: len(layouts)]


register_kernel(Slice, "webgpu")(lambda x, index: x.sliced(index))


@register_kernel(Assign, "webgpu", in_place=True)
def assign(x: GpuArray, update: GpuArray, index: Index, out: GpuArray | None = None) -> GpuArray:
    if out is None:
        out = compact(x)
    launch(COPY, out.sliced(index), update)
    return out


@functools.lru_cache(maxsize=256)
def _asserting_gather(axis: int, length: int, number: int, from_end: bool) -> Indexed:
    return Indexed("gather", axis, length, 0, number, from_end)


@register_kernel(Take, "webgpu")
def take(x: GpuArray, indices: GpuArray, axis: int, assertion: tuple[bool, Failure] | None = None) -> GpuArray:
    """`assertion` saves an Assert its dispatch: whether indices may be negative, and the failure for a stray one."""
    context, length = x.context, x.shape[axis]
    out = allocate(context, with_length(x.shape, axis, indices.shape[0]), x.dtype)
    positions = iota(context, (length,))
    if assertion is None:
        launch(Indexed("gather", axis, length), out, x, indices, positions)
        return out
    with context.lock:
        number, status = status_for(context, assertion[1], indices.dtype)
        launch(_asserting_gather(axis, length, number, assertion[0]), out, x, indices, positions, status)
    return out


@register_kernel(Scatter, "webgpu", in_place=True)
def scatter(
    x: GpuArray, updates: GpuArray, indices: GpuArray, shape: Shape, axis: int, out: GpuArray | None = None
) -> GpuArray:
    """Each destination first learns which update is its last, so that no two invocations write to it."""
    out = compact(x) if out is None else out
    if x.size == 0 or updates.size == 0:
        return out
    context, length, count = x.context, shape[axis], indices.size
    positions = iota(context, (length,))
    if count > 1:  # one alone, such as a new row of a cache, has no rival
        numbers = iota(context, (count + 1,)).sliced((range(1, count + 1),))
        last, zero = allocate(context, (length,), dtypes.uint32), constant(context, 0, dtypes.uint32)
        launch(Indexed("set", 0, length), last, zero.view(broadcast(zero.layout, (count,))), indices, positions)
        launch(Indexed("max", 0, length), last, numbers, indices, positions)
        indices = apply(_IF_LAST, (count,), dtypes.int64, take(last, indices, 0), numbers, cast(indices, dtypes.int64))
    launch(Indexed("set", axis, length), out.with_shape(shape), updates, indices, positions)
    return out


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
        totals = full(context, shape, 0, updates.dtype if updates.dtype.itemsize >= 4 else dtypes.int32)
        launch(Indexed("add", axis, size), totals, updates, indices, positions)
        return cast(totals, updates.dtype)
    if size > 4 * (count + 1):
        return _scatter_add_sparsely(updates, indices, axis, size)
    spare_bits = 63 - 24 - count.bit_length()  # what the sign, a significand and the carries leave
    largest, totals = full(context, shape, 0, dtypes.float32), full(context, shape, 0, dtypes.int64)
    launch(Indexed("max", axis, size), largest, updates, indices, positions)
    launch(Indexed("add_scaled", axis, size, spare_bits), totals, updates, indices, positions, largest)
    return apply(_FROM_FIXED_POINT, shape, updates.dtype, totals, constant(context, spare_bits, dtypes.int32), largest)


def _scatter_add_sparsely(updates: GpuArray, indices: GpuArray, axis: int, size: int) -> GpuArray:
    """Keep totals only for the destinations that are hit, so that scratch memory follows the updates' size.

    Each of them gets the slot of its last update, counted from 1. Slot 0 is for the others, and ends up zero.
    """
    context, count = updates.context, indices.size
    slots = full(context, (size,), 0, dtypes.uint32)
    numbers = iota(context, (count + 1,)).sliced((range(1, count + 1),))
    launch(Indexed("max", 0, size), slots, numbers, indices, iota(context, (size,)))
    totals = scatter_add(updates, take(slots, indices, 0), axis, count + 1)
    launch(COPY, totals.sliced(along(totals.shape, axis, range(1))), constant(context, 0, totals.dtype))
    return take(totals, slots, axis)
