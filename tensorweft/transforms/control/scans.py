"""`scan`, and the higher-order primitive behind it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.backends.graph import Graph, Var, dependent_outputs
from tensorweft.engine.backends.protocol import var_backend
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.shapes import Index
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.kernel_names import Assign
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor
from tensorweft.ops.creation.basic import empty, zeros
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import broadcast_to, moveaxis, reshaped, sliced
from tensorweft.transforms.autodiff.forward import flat_jvp
from tensorweft.transforms.autodiff.sparse_rows import (
    SparseRows,
    add_cotangents,
    densify,
    forwarded_inputs,
    pack_cotangents,
)
from tensorweft.transforms.autodiff.tape import filled, presence, present, spread
from tensorweft.transforms.control import values
from tensorweft.transforms.control.assignments import Assignments
from tensorweft.transforms.control.bodies import StepFunction, trace_loop_body
from tensorweft.transforms.control.branches import batched_flags
from tensorweft.transforms.control.loops import Carry, Loop
from tensorweft.transforms.control.stacked_modules import StackedModules
from tensorweft.transforms.modules.copies import abstract_copy, copy_with_leaves, modules_in
from tensorweft.transforms.modules.journal import call_and_undo
from tensorweft.transforms.pytree.tree import leaves, refuse_composites, with_leaves
from tensorweft.transforms.staging.call import function_of, recompute_vjp
from tensorweft.transforms.staging.executable import execute
from tensorweft.transforms.staging.graphs import pruned
from tensorweft.transforms.staging.tracing import trace_to_graph
from tensorweft.transforms.validation import check_functions
from tensorweft.transforms.vmap.interpreter import flat_vmap


def _row(x: Tensor, i: int) -> Index:
    return (i, *map(range, x.shape[1:]))


def _row_like(x: Tensor) -> Var:
    return Var(x.shape[1:], x.dtype, x._value.backend)


class Scan(Loop):
    """A loop of fixed length. Its inputs are the carries, `sequences` tensors to take rows from, and constants."""

    name = "Scan"
    takes_sparse_rows = True

    def __init__(self, graph: Graph, carried: int, sequences: int, length: int, reverse: bool) -> None:
        super().__init__(graph, carried)
        self.sequences, self.length, self.reverse = sequences, length, reverse

    def _over(self, graph: Graph) -> Scan:
        return Scan(graph, self.carried, self.sequences, self.length, self.reverse)

    def _split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        middle = self.carried + self.sequences
        return list(items[: self.carried]), list(items[self.carried : middle]), list(items[middle:])

    def without_effects(self) -> Scan:
        return self._over(pruned(self.graph, effects=False))

    def results(self, xs: list[Tensor]) -> list[Var]:
        carries, rows = self.graph.outputs[: self.carried], self.graph.outputs[self.carried :]
        return [*carries, *(Var((self.length, *y.shape), y.dtype, y.backend) for y in rows)]

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        start, sequences, constants = self._split(xs)
        state = [x._snapshot() for x in start]
        stacks = [empty(y.shape, y.dtype, device=var_backend(y).device) for y in self.results(xs)[self.carried :]]
        for i in range(self.length)[:: -1 if self.reverse else 1]:
            state += [sliced(x, _row(x, i)) for x in sequences] + [x._snapshot() for x in constants]
            state = execute(self.graph, state, donate=True)
            for ys in reversed(stacks):
                views.overwrite(Assign, {"x": ys, "update": state.pop()}, {"index": _row(ys, i)})
        return state + stacks

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        """The residuals are each step's carries. The backward pass is a reversed scan, which recomputes each step.

        Sparse rows cannot be kept as a running total, since their number would grow. So each step returns its own, and
        they are stacked.
        """
        graph, count, followed = self.graph, self.carried, self.followed(wanted)
        needed = self._needed_carries(followed)
        outputs = [*graph.outputs, *itertools.compress(graph.inputs, needed)]
        made = self._over(Graph(graph.inputs, graph.nodes, outputs, graph.constants))(xs)
        history, (_, sequences, constants) = made[len(graph.outputs) :], self._split(xs)

        def step(state: list[Any], rows: list[Any]) -> OptionalTensors:
            kept, rows, dys = rows[: len(history)], rows[len(history) : -others or None], rows[len(rows) - others :]
            pairs = zip(spread(kept, needed), graph.inputs, strict=False)
            carries = [_broadcast_zeros(like) if x is None else x for x, like in pairs]
            totals = [*[None] * (count + len(rows)), *state[count:]]  # so that a row's cotangent is added in place
            found = recompute_vjp(graph, carries + rows + constants, followed, state[:count] + dys, totals)
            looked_up: list[Tensor | None] = [None] * (2 * len(found))
            for i, dx in enumerate(found):
                if type(dx) is SparseRows and self._is_one_table(i):
                    looked_up[2 * i : 2 * i + 2], found[i] = dx.pair(), None
            of_carries, of_rows, of_constants = self._split(list(map(densify, found)))
            return [*of_carries, *of_constants, *of_rows, *looked_up]

        def pullback(dys: Any) -> OptionalTensors:
            direct = {i: dy for i, dy in enumerate(dys[:count]) if type(dy) is SparseRows and self._is_one_table(i)}
            dys = [None if i in direct else densify(dy) for i, dy in enumerate(dys)]
            init = [*dys[:count], *[None] * len(constants)]
            found = flat_scan(step, init, [*history, *sequences, *dys[count:]], self.length, not self.reverse)
            end = len(graph.inputs)
            dxs = found[:count] + found[len(init) : end] + found[count : len(init)]
            for i, (rows, positions) in enumerate(zip(found[end::2], found[end + 1 :: 2], strict=True)):
                if rows is not None:
                    pair = reshaped(rows, (positions.size, rows.shape[-1])), reshaped(positions, (positions.size,))
                    dxs[i] = _add_rows(dxs[i], SparseRows(graph.inputs[i].shape, [pair]))
            return [_add_rows(dx, direct[i]) if i in direct else dx for i, dx in enumerate(dxs)]

        others = len(graph.outputs) - count
        return made[: len(graph.outputs)], pullback

    def _is_one_table(self, position: int) -> bool:
        """Whether a graph input is the same tensor in every step: a constant, or a carry passed on unchanged."""
        if position >= self.carried:
            return position >= self.carried + self.sequences
        sources = forwarded_inputs(self.graph).get(self.graph.outputs[position])
        if sources and sources != {position} and not all(0 <= i - self.carried < self.sequences for i in sources):
            message = "a table with sparse=True lookups must keep its place in the carry, but another takes it."
            raise invalid(TypeError, f"{message} Let f close over the tables, or use sparse=False.", "scan")
        return sources == {position}

    def _needed_carries(self, followed: list[bool]) -> list[bool]:
        """Which carries the backward pass reads. It does not read a running total, say, or a buffer being filled."""
        graph, count = self.graph, len(self.graph.inputs)
        mask = dependent_outputs(graph, followed)

        def pullback(xs: list[Tensor]) -> list[Tensor]:
            return pack_cotangents(recompute_vjp(graph, xs[:count], followed, spread(xs[count:], mask)))[0]

        with contextlib.suppress(Exception):  # a missing gradient is an error only once a cotangent gets there
            found = trace_to_graph(pullback, [*graph.inputs, *itertools.compress(graph.outputs, mask)], "scan").graph
            used = {*found.outputs, *(var for node in found.nodes for var in node.operands)}
            return [var in used for var in found.inputs[: self.carried]]
        return [True] * self.carried

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        (start, sequences, constants), directions = self._split(xs), self._split(tangents)
        count, width, others = self.carried, self.sequences, len(self.graph.outputs) - self.carried

        def step(state: list[Any], rows: list[Any]) -> OptionalTensors:
            inputs = state[:count] + rows[:width] + constants
            ys, dys = flat_jvp("jvp", function_of(self.graph), inputs, state[count:] + rows[width:] + directions[2])
            return [*ys[:count], *dys[:count], *ys[count:], *dys[count:]]

        made = flat_scan(step, start + directions[0], sequences + directions[1], self.length, self.reverse)
        middle = 2 * count + others
        return made[:count] + made[2 * count : middle], made[count : 2 * count] + made[middle:]

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        start, sequences, constants = self._split(xs)

        def step(state: list[Any], rows: list[Any]) -> OptionalTensors:
            inputs = state + rows + constants
            return flat_vmap(function_of(self.graph), inputs, batched_flags(inputs, self.graph.inputs), size)[0]

        ys = flat_scan(
            step, start, list(map(_swap_leading_axes, sequences, self._split(batched)[1])), self.length, self.reverse
        )
        flags = batched_flags(ys, self.results(xs))
        return ys[: self.carried] + list(map(_swap_leading_axes, ys[self.carried :], flags[self.carried :])), flags


def _add_rows(dx: Any, rows: SparseRows) -> Any:
    return rows if dx is None else add_cotangents(dx, rows)


def _broadcast_zeros(like: Var) -> Tensor:
    return broadcast_to(zeros((), like.dtype, device=var_backend(like).device), like.shape)


def _swap_leading_axes(x: Tensor, batched: bool = True) -> Tensor:
    """Swap the scan's axis and the batch axis, if `x` is batched."""
    return moveaxis(x, 0, 1) if batched else x


def flat_scan(
    step: StepFunction, init: OptionalTensors, sequences: OptionalTensors, length: int, reverse: bool
) -> list[Any]:
    """`scan` on flat lists: trace `step` and run it. Return the last carries, then the other results stacked."""
    given, mask = present(sequences), presence(sequences)
    body = trace_loop_body(
        lambda state, rows: step(state, spread(rows, mask)), init, list(map(_row_like, given)), "scan"
    )
    primitive = Scan(body.graph, len(body.start), len(given), length, reverse)
    return body.finish(primitive(body.start + given + body.constants))


class Unstack(HigherOrderPrimitive):
    """Splits a tensor into all its rows at once. Sliced one by one, each would have a cotangent of the whole's size."""

    name = "Unstack"

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return [sliced(xs[0], _row(xs[0], i)) for i in range(len(xs[0]))]

    def pull_back(
        self, xs: list[Tensor], ys: list[Tensor], dys: OptionalTensors, wanted: list[bool]
    ) -> OptionalTensors:
        return [stack(filled(dys, ys))]

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        return self(xs), self(present(tangents))

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        return self([_swap_leading_axes(xs[0])]), [True] * xs[0].shape[1]


def _stack_steps(ys: Sequence[Tensor], reverse: bool) -> Tensor:
    """Stack the steps' results in the dtype of the last, since in the first a carry may still have been weak."""
    return stack([values.convert_like(y, ys[-1]) for y in (ys[::-1] if reverse else ys)])


def _length(sequences: list[Tensor], length: Any) -> int:
    lengths = {x.shape[:1] for x in sequences} | (set() if length is None else {(check.length(length, "length"),)})
    if not lengths:
        raise invalid(ValueError, "there is nothing to scan over. Pass xs, or length.")
    if len(lengths) > 1 or () in lengths:
        shapes = ", ".join(str(x.shape) for x in sequences) + ("" if length is None else f", and length is {length}")
        message = f"the tensors in xs must have a first axis of one length, but have shapes {shapes}."
        raise invalid(ValueError, f"{message} Let f close over what is the same in every step.")
    return lengths.pop()[0]


@values.overridable
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` for each row `x` of `xs`, from `init`. Return the last carry, and all `y` stacked.

    Each is a pytree of tensors, and the carry keeps its structure, shapes and dtypes. Without `xs` there are `length`
    steps. With `reverse` the rows are taken from last to first, and each `y` keeps the place of its row.

    >>> total, before = tw.scan(lambda carry, x: (carry + x, carry), 0, tw.array([1, 2, 3]))
    >>> total.item(), before.tolist()
    (6, [0, 1, 3])
    """
    check_functions("scan", f=f)
    backend = backend_of(leaves((init, xs)))
    with prefixing_errors("scan"):
        refuse_composites(xs, "xs", "Let f close over it")
        sequences = [convert_to_tensor(x, "xs", backend=backend) for x in leaves(xs)]
        length = _length(sequences, length)
    carry = Carry("scan", init, backend)
    members = StackedModules(xs) if modules_in(xs) else None
    patterns: list[Any] = []

    def step(state: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        body = functools.partial(carry.call, f, state)
        result, assigned = members.call(body, rows) if members else (body(with_leaves(xs, rows)), [])
        if not (isinstance(result, tuple | list) and len(result) == 2):
            message = f"f must return a pair, but returned {brief(result)}. Return (carry, y), where y may be None."
            raise invalid(TypeError, message, "scan")
        if not patterns:
            with prefixing_errors("scan"):
                refuse_composites(result[1], "y", "Return its values")
            patterns.append(abstract_copy(result[1]))
        if (ys := values.aligned_leaves(patterns[0], result[1])) is None:
            message = f"y must have one structure in every step, but is {brief(patterns[0])} and then"
            raise invalid(
                TypeError, f"{message} {values.describe_trees([result[1]])[0]}. Nest it the same way.", "scan"
            )
        return (
            carry.after(state, result[0])
            + values.tensor_leaves(ys, "y", "scan", backend_of(state) or backend)
            + assigned
        )

    def traced_step(state: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        if members:
            members.forget()
        return step(state, rows)

    state, carry.start = carry.start, []
    is_eager = length and values.can_run_eagerly([])
    if not length:
        state = flat_scan(functools.partial(call_and_undo, traced_step), state, sequences, length, reverse)
    elif not is_eager:
        carry.assignments = assignments = Assignments("scan", is_loop=True)
        tracked = assignments.tracked(traced_step)
        try:
            state = assignments.run(lambda: flat_scan(tracked, state, sequences, length, reverse))
        except TypeError:
            if not assignments.has_refused:
                raise
            # The length is known, so Python can run the steps, also in a trace.
            carry.assignments, is_eager, members = None, True, members and StackedModules(xs)
    if is_eager:
        unstack = Unstack() if values.can_run_eagerly([]) else Unstack().run
        columns = [unstack([x])[:: 1 if reverse else -1] for x in sequences]
        steps = []
        for _ in range(length):
            state = step(state, [column.pop() for column in columns])
            if len(state) > carry.count:
                steps.append(state[carry.count :])
                del state[carry.count :]
        with prefixing_errors("scan"):
            state += [_stack_steps(column, reverse) for column in zip(*steps, strict=True)]
    end = carry.count + len(leaves(patterns[0]))
    if members and length:
        members.write_back(state[end:])
    return carry.result(state[: carry.count]), copy_with_leaves(patterns[0], state[carry.count : end])
