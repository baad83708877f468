"""Statements, each of which stores a fused expression or its reduction, and what it takes to run several in one shader.

The statements of a group have one shape, and the shader runs them all for one element before it goes on to the next.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from tensorweft.engine.shapes import Shape
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.fusion.expression import (
    ExpressionBuilder,
    ExpressionNode,
    FusedExpression,
    ScalarOp,
    memory_key,
    nodes_of,
)
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.runtime.timestamps import Label


class Statement(NamedTuple):
    """``target = value``. With an accumulator, `value` is reduced along the axes on which `target` is broadcast."""

    target: GpuArray
    value: ExpressionNode
    accumulator: Accumulator | None = None

    @property
    def repeated_axes(self) -> tuple[int, ...]:
        """The axes on which the target is broadcast. A statement that has some runs once for each row."""
        shape, strides = self.target.shape, self.target.layout.strides
        return tuple(axis for axis, length in enumerate(shape) if length > 1 and not strides[axis])

    @property
    def is_per_element(self) -> bool:
        """Whether its value is computed for each element, and not once for each row."""
        return bool(self.accumulator) or not self.repeated_axes


def operations_of(statements: Iterable[Statement]) -> list[ScalarOp]:
    return [node.operation for node in nodes_of(each.value for each in statements) if node.operation]


def leaves_of(statements: Iterable[Statement]) -> list[GpuArray]:
    return [node.array for node in nodes_of(each.value for each in statements) if node.array]


def viewed(
    builder: ExpressionBuilder, statements: Sequence[Statement], view: Callable[[Layout], Layout | None]
) -> tuple[Statement, ...] | None:
    """The statements with `view` applied to every array, or None if some array has no such view."""
    found = []
    for target, value, accumulator in statements:
        layout = view(target.layout)
        expression = layout and builder.viewed(FusedExpression(value, target.shape), layout.shape, view)
        if not (layout and expression):
            return None
        found.append(Statement(target.view(layout), expression.root, accumulator))
    return tuple(found)


def touch_only_own_elements(statements: Sequence[Statement], results: Sequence[GpuArray] = ()) -> bool:
    """Whether each buffer that is written, by a statement or as one of `results`, is used through that one view alone.

    Only then does no invocation depend on what another writes.
    """
    written = [*results, *(each.target for each in statements)]
    keys = {x.storage: memory_key(x) for x in written}
    return all(memory_key(x) == keys[x.storage] for x in (*written, *leaves_of(statements)) if x.storage in keys)


def joined(
    builder: ExpressionBuilder,
    statements: Sequence[Statement],
    temporaries: Set[Any],
    moved: Mapping[Any, Any],
    given: Sequence[tuple[GpuArray, ExpressionNode]] = (),
) -> list[tuple[GpuArray, ExpressionNode]]:
    """The final value of each target, in terms of what memory holds before the first statement.

    `given` are targets that have a value from the start. Targets whose storage is among `temporaries` are left out,
    and those whose storage is in `moved` get the one that it names.
    """
    values = {builder.of(target).root: value for target, value in given}
    final = {target.storage: (target, value) for target, value in given}
    for target, value, accumulator in statements:
        value = builder.substituted(value, values)
        if accumulator:
            reduced = ExpressionNode(TYPES[accumulator.partial].computed_as, operands=(value,), accumulator=accumulator)
            value = builder.cast(reduced, target.dtype)
        values[builder.of(target).root] = value
        final[target.storage] = target, value
    kept = (pair for storage, pair in final.items() if storage not in temporaries)
    return [(GpuArray(x.context, moved.get(x.storage, x.storage), x.layout), value) for x, value in kept]


def stored_and_loaded(
    statements: Sequence[Statement], temporaries: Set[Any], results: Sequence[GpuArray] = ()
) -> tuple[list[GpuArray], list[GpuArray]]:
    """The arrays that a shader of these statements stores, and the others that it loads."""
    written = {x.storage: x for x in (*results, *(each.target for each in statements))}
    stored = [x for storage, x in written.items() if storage not in temporaries]
    return stored, [x for x in leaves_of(statements) if x.storage not in written]


def common_shape(*shapes: Shape) -> Shape | None:
    """The shape with the fewest axes that each of `shapes`, which have one size, turns into by splitting axes."""
    sizes = sorted({math.prod(shape[axis:]) for shape in shapes for axis in range(len(shape) + 1)}, reverse=True)
    pairs = list(itertools.pairwise(sizes))
    return None if any(outer % inner for outer, inner in pairs) else tuple(outer // inner for outer, inner in pairs)


def joined_label(first: Label | None, second: Label | None, scope_of_first: bool = True) -> Label | None:
    """What a profile calls the shader that two others have become."""
    return (
        first
        and second
        and Label(tuple(dict.fromkeys(first.kernels + second.kernels)), (first if scope_of_first else second).scope)
    )
