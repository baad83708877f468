"""A loop: a group of statements that pass over one shape, elementwise or with reductions along the same axes.

With reductions, a *row* is the elements that are reduced together. Where a workgroup can take a whole row, later
statements may use the row's results on its elements, so that a softmax or a norm and all around it is one shader.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from tensorweft.engine.dtypes import HALVES
from tensorweft.engine.shapes import Shape, with_unit_axes
from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.families.reduction.kernels import by_columns
from tensorweft.kernels.webgpu.fusion.emit import MOST_COST, can_bind, emit, most_bindings
from tensorweft.kernels.webgpu.fusion.expression import (
    ExpressionBuilder,
    ExpressionNode,
    buffers_of,
    fits_one_binding,
    memory_key,
)
from tensorweft.kernels.webgpu.fusion.programs import FusedMap
from tensorweft.kernels.webgpu.fusion.rows import RowSharing, launch_rows, sharing_for
from tensorweft.kernels.webgpu.fusion.statements import (
    Statement,
    common_shape,
    joined,
    joined_label,
    leaves_of,
    operations_of,
    stored_and_loaded,
    touch_only_own_elements,
    viewed,
)
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout, broadcast, merge_axes, reshaped, sliced, transposed
from tensorweft.kernels.webgpu.runtime.timestamps import Label

_MOST_RESULT_BYTES = 32  # of a row's reductions, whose accumulators take workgroup memory
_CACHED_SIZE = 2**16  # elements: up to so many, the order in which an array is read hardly matters


@dataclass(frozen=True, eq=False)
class Loop:
    builder: ExpressionBuilder
    statements: tuple[Statement, ...]
    label: Label | None = None

    @property
    def shape(self) -> Shape:
        return self.statements[0].target.shape

    @functools.cached_property
    def axes(self) -> tuple[int, ...]:
        """The axes that are reduced."""
        return next((each.repeated_axes for each in self.statements if each.accumulator), ())

    @functools.cached_property
    def arrays(self) -> list[GpuArray]:
        return [*(each.target for each in self.statements), *leaves_of(self.statements)]

    @functools.cached_property
    def reads(self) -> set[Any]:
        return {x.storage for x in buffers_of(leaves_of(self.statements))}

    @functools.cached_property
    def writes(self) -> set[Any]:
        return {each.target.storage for each in self.statements}

    # Merging

    def merged(self, later: Loop, temporaries: Set[Any]) -> Loop | None:
        """One loop for both, or None if that is impossible or would be slower."""
        if not (self._gains_from(later) and (statements := self._in_one_shape(later))):
            return None
        loop = Loop(self.builder, statements, joined_label(self.label, later.label))
        is_valid = {each.repeated_axes for each in statements} <= {(), loop.axes}
        is_valid = is_valid and touch_only_own_elements(statements) and all(map(fits_one_binding, loop.arrays))
        return loop if is_valid and loop._fits(temporaries) and loop._has_one_order() else None

    def _gains_from(self, later: Loop) -> bool:
        """Whether `later` reads what this loop writes, or a large array that it reads too."""
        first, second = self.statements[0], later.statements[0]
        if first.value.array and first.value.dtype in HALVES and not first.accumulator:
            return False  # a copy keeps every bit, which a shader that computes in float32 would not
        if self.writes & later.reads:
            return True
        size = math.prod(self.shape)
        is_copy = second.value.array and not second.accumulator
        return not is_copy and any(x.storage in self.reads and x.size == size for x in leaves_of(later.statements))

    def _in_one_shape(self, later: Loop) -> tuple[Statement, ...] | None:
        size, shape = math.prod(later.shape), self.shape
        if shape == later.shape:
            return self.statements + later.statements
        if size == math.prod(shape):
            common = common_shape(self._fewest_axes(), later._fewest_axes())
            if common is None:
                return None
            first, second = (viewed(self.builder, x.statements, lambda y: reshaped(y, common)) for x in (self, later))
            return first and second and first + second
        per_row = with_unit_axes(shape, self.axes)
        if later.axes or size != math.prod(per_row):
            return None
        second = viewed(self.builder, later.statements, lambda x: (y := reshaped(x, per_row)) and broadcast(y, shape))
        return second and self.statements + second

    def _fewest_axes(self) -> Shape:
        return tuple(merge_axes(self.shape, [x.layout.strides_in(self.shape) for x in self.arrays])[0])

    def _fits(self, temporaries: Set[Any]) -> bool:
        operations = operations_of(self.statements)
        reductions = [each.accumulator for each in self.statements if each.accumulator]
        copies = 2 if self._rereads_rows else 1  # a later pass over the row may have to compute a value again
        if (
            sum(max(each.partial.itemsize, 4) for each in reductions) > _MOST_RESULT_BYTES
            or any(each.loops for each in operations)
            or sum(each.cost for each in operations) > MOST_COST
            or copies * sum(each.inlined for each in operations) > MOST_INLINED
        ):
            return False
        in_chunks = bool(reductions) and not self._sharing().takes_whole_rows
        stored, loaded = stored_and_loaded(self.statements, temporaries)
        fits = bool(stored) and can_bind(stored, loaded, len(self.shape), len(reductions) * in_chunks)
        return fits and not (in_chunks and self._rereads_rows)

    @functools.cached_property
    def _rereads_rows(self) -> bool:
        """Whether the elements of a row need a result of that row."""
        per_row = {each.target.storage for each in self.statements if each.repeated_axes}
        return any(x.storage in per_row for x in leaves_of(each for each in self.statements if each.is_per_element))

    def _has_one_order(self) -> bool:
        """Whether no large array is transposed. Only a lone elementwise statement can read such a one through tiles."""
        size = math.prod(self.shape)
        large = [x.layout.strides_in(self.shape) for x in self.arrays if bytes_in(x.layout) == size * x.dtype.itemsize]
        fastest = {min(range(len(each)), key=lambda axis: abs(each[axis]) or math.inf) for each in large if each}
        return size <= _CACHED_SIZE or len(fastest) <= 1

    # Launching

    def _sharing(self) -> RowSharing:
        order, shape, row_rank = self._rows_last
        largest = max(self.arrays, key=lambda x: bytes_in(x.layout))
        strides = transposed(broadcast(largest.layout, self.shape), order).strides
        is_contiguous = abs(next((each for each in reversed(strides) if each), 1)) == 1
        is_contiguous &= any(largest.layout.strides_in(self.shape)[axis] for axis in self.axes)
        passes = self._rereads_rows + sum(bool(each.accumulator) for each in self.statements)
        return sharing_for(self.arrays, shape, row_rank, is_contiguous, passes)

    @functools.cached_property
    def _rows_last(self) -> tuple[tuple[int, ...], Shape, int]:
        """The order that puts the reduced axes last, the shape once those are merged where they can be, and their
        number. Without reductions all elements are one row."""
        strides = [x.layout.strides_in(self.shape) for x in sorted(self.arrays, key=lambda x: -bytes_in(x.layout))]
        inner = sorted(self.axes or range(len(self.shape)), key=lambda axis: -abs(strides[0][axis]) or -math.inf)
        outer = [axis for axis in range(len(self.shape)) if axis not in inner]
        lengths, _ = merge_axes([self.shape[a] for a in inner], [[each[a] for a in inner] for each in strides])
        return (*outer, *inner), (*(self.shape[axis] for axis in outer), *lengths), len(lengths)

    def _with_rows_last(self) -> tuple[tuple[Statement, ...], int]:
        """The statements with the axes of a row last, and the number of those."""
        order, shape, row_rank = self._rows_last
        statements = viewed(self.builder, self.statements, lambda x: reshaped(transposed(x, order), shape))
        assert statements
        return statements, row_rank

    def launch(self, temporaries: Set[Any], moved: Mapping[Any, Any]) -> None:
        """Launch the loop. See `joined` for the arguments."""
        if not self.axes and len(outputs := joined(self.builder, self.statements, temporaries, moved)) <= 1:
            return _launch_map(*outputs[0]) if outputs else None
        statements, row_rank = self._with_rows_last()
        if self.axes and (last := self._after_first_pass(statements, temporaries, moved)):
            return last.launch(temporaries, {})
        if outputs := joined(self.builder, statements, temporaries, moved):
            launch_rows(outputs, statements[0].target.shape, row_rank, self._sharing())

    def _after_first_pass(
        self, statements: Sequence[Statement], temporaries: Set[Any], moved: Mapping[Any, Any]
    ) -> Loop | None:
        """If the rows are too long for one shader, reduce chunks of their last axis, and return the rest."""
        shape, sharing = statements[0].target.shape, self._sharing()
        first = [each for each in statements if each.is_per_element]
        reductions, partials = [each for each in first if each.accumulator], []
        accumulator, x = first[0].accumulator, first[0].value.array
        if len(first) == 1 and accumulator and x and x.shape == shape and (columns := by_columns(accumulator, x)):
            partials.append(columns)
        elif sharing.takes_whole_rows:
            return None
        else:
            assert not self._rereads_rows
            outputs = joined(self.builder, first, temporaries - {each.target.storage for each in reductions}, moved)
            chunks = (*shape[:-1], ceil_divide(shape[-1], sharing.chunk))
            replaced = {}
            for target, _, accumulator in reductions:
                assert accumulator
                partials.append(allocate(target.context, chunks, accumulator.partial))
                replaced[target.storage] = partials[-1]
            launch_rows([_unrounded(replaced.get(x.storage), x, value) for x, value in outputs], shape, 1, sharing)

        def per_row(x: Layout) -> Layout:
            return broadcast(sliced(x, (*map(range, shape[:-1]), range(1))), partials[0].shape)

        rest = [
            Statement(each.target.view(per_row(each.target.layout)), self.builder.of(x).root, each.accumulator)
            for each, x in zip(reductions, partials, strict=True)
        ]
        if not rest[0].repeated_axes:  # a row had one chunk, so there is nothing left to reduce
            rest = [Statement(target, self.builder.cast(value, target.dtype)) for target, value, _ in rest]
        later = viewed(self.builder, [each for each in statements if not each.is_per_element], per_row)
        return Loop(self.builder, (*rest, *(later or ())))


def _unrounded(partial: GpuArray | None, target: GpuArray, value: ExpressionNode) -> tuple[GpuArray, ExpressionNode]:
    """A target and its value. If it has an array of `partial` results, that instead, with the value before its cast."""
    return (partial, value if value.accumulator else value.operands[0]) if partial else (target, value)


def _launch_map(out: GpuArray, value: ExpressionNode) -> None:
    if not value.array:
        emitted = emit(out.context, "fused", value, most_bindings(out.context) - 1, {"out": out})
        program = FusedMap(emitted.code, "out" in emitted.code.inputs, value.loops)
        launch(program, out, *emitted.inputs, *emitted.tables)
    elif memory_key(value.array) != memory_key(out):
        launch(COPY, out, value.array)
