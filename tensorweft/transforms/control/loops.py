"""`while_loop`, and what it shares with `scan`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tensorweft.engine.backends.graph import Graph, Var, dependent_outputs
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor
from tensorweft.ops._shared.scalars import as_array, as_scalar, is_array
from tensorweft.ops.manipulation.reshaping import broadcast_to
from tensorweft.transforms.autodiff.forward import flat_jvp
from tensorweft.transforms.control import values
from tensorweft.transforms.control.assignments import Assignments, describe_change, paired_tensors
from tensorweft.transforms.control.bodies import StepFunction, trace_loop_body, wider
from tensorweft.transforms.control.branches import (
    batched_flags,
    run_batched,
    run_masked,
    select_examples,
    with_assertion_mask,
)
from tensorweft.transforms.modules.copies import TreeCopy, abstract_copy, call_on_copy, modules_in, retie
from tensorweft.transforms.pytree.tree import leaves, named_leaves, tied_leaves, with_leaves
from tensorweft.transforms.staging.call import function_of
from tensorweft.transforms.staging.executable import execute
from tensorweft.transforms.staging.graphs import pruned
from tensorweft.transforms.validation import check_functions
from tensorweft.transforms.vmap.interpreter import flat_vmap


class Carry:
    """Converts between the pytree that a user's loop carries and its flat list of tensors, which the loop owns."""

    def __init__(self, name: str, init: Any, backend: Backend | None = None) -> None:
        self.name = name
        self.assignments: Assignments | None = None
        """Set while the step is being traced, and None while it runs as plain Python."""
        self.start = self._begin(init, backend)
        self._originals = leaves(modules_in(init))

    def _begin(self, tree: Any, backend: Backend | None) -> list[Tensor]:
        xs = values.tensor_leaves(tree, "the initial carry", self.name, backend)
        self._abstract, self._ties, self.count = abstract_copy(tree), tied_leaves(tree), len(xs)
        self._has_modules = bool(modules_in(tree))
        self._copy: TreeCopy | None = None
        self._without_axes = [(i, is_array(x)) for i, x in enumerate(xs) if not x.shape]
        return xs

    def tree(self, xs: Sequence[Tensor]) -> Any:
        """The carry as a pytree.

        A leaf stays the scalar or 0-d array that it started as, since a traced step runs only once and could not follow
        a change.
        """
        for i, was_array in self._without_axes:
            (as_array if was_array else as_scalar)(xs[i])
        if not self._has_modules:
            return with_leaves(self._abstract, xs)
        self._copy = TreeCopy(self._abstract, retie(xs, self._ties))
        return self._copy.watch()

    def call(self, function: Callable[..., Any], xs: Sequence[Tensor], *args: Any) -> Any:
        """Call ``function(carry, *args)``, where the carry has the leaves `xs`."""
        tree = self.tree(xs)
        if self._copy is None:
            return function(tree, *args)
        return call_on_copy(self._originals, self._copy, lambda: function(tree, *args), self.name)

    def result(self, xs: Sequence[Any]) -> Any:
        return self.tree([convert_to_tensor(x, "the carry") for x in xs])

    def after(self, before: list[Tensor], tree: Any) -> list[Tensor]:
        """Check the carry that a step returned, and flatten it. A weak scalar stays weak until it meets a tensor."""
        found = values.aligned_leaves(self._abstract, tree)
        if self._copy and self._has_other_structure(self._copy, found):
            return self._begin(tree, backend_of(before))
        xs = values.tensor_leaves(found, "the carry", self.name, backend_of(before))
        if found is None or not all(map(values.are_compatible, before, xs)):
            first, second = values.describe_trees([self.tree(before), tree])
            message = f"the carry must keep its structure, shapes and dtypes, but goes in as {first} and comes out as"
            raise invalid(TypeError, f"{message} {second}. Make the initial value like the body's result.", self.name)
        for i, (old, new) in enumerate(zip(before, xs, strict=True)):
            if wider(old, new) is old and values.WeakScalar in (type(old), type(new)):
                new = values.convert_like(new, old)
                xs[i] = values.WeakScalar(new) if isinstance(old, values.WeakScalar) else new
        return xs

    def _has_other_structure(self, copy: TreeCopy, found: list[Any] | None) -> bool:
        """Whether the step changed more of a carried module than its tensors' elements. A traced step may not."""
        self._copy = None
        edits = [change for change in copy.changes() if paired_tensors(change.before, change.after) is None]
        untied = [i for i, first in self._ties.items() if found is not None and found[i] is not found[first]]
        if self.assignments and edits:
            raise self.assignments.refusal(describe_change(edits[0]))
        if self.assignments and untied:
            name = [name for name, _ in named_leaves(self._abstract)][untied[0]]
            raise self.assignments.refusal(f"the carry's {name!r} is tied before the step, and not after it")
        return bool(edits or untied)


class Loop(HigherOrderPrimitive):
    """A graph that runs repeatedly. Its first `carried` outputs are its first inputs in the next step."""

    def __init__(self, graph: Graph, carried: int) -> None:
        self.graph, self.graphs, self.carried = graph, [graph], carried

    def followed(self, followed: list[bool]) -> list[bool]:
        """Which of the graph's inputs depend on the differentiated ones in any step: a fixed point over the carries."""
        while True:
            more = [
                *map(operator.or_, followed[: self.carried], dependent_outputs(self.graph, followed)),
                *followed[self.carried :],
            ]
            if more == followed:
                return followed
            followed = more

    def depends_on(self, followed: list[bool]) -> list[bool]:
        inputs = self.followed(followed)
        return inputs[: self.carried] + dependent_outputs(self.graph, inputs)[self.carried :]


class While(Loop):
    """A loop that runs while its first carry is true. The graph computes that predicate for the next step."""

    name = "While"

    def without_effects(self) -> While:
        return While(pruned(self.graph, effects=False), self.carried)

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.graph.outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        state = [x._snapshot() for x in xs[: self.carried]]
        while state[0]._readable() and state[0]:  # on meta it need not run
            state += [x._snapshot() for x in xs[self.carried :]]
            state = execute(self.graph, state, donate=True)
        return state

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        return self(xs), _refuse

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        count = self.carried

        def step(state: list[Any], _: list[Any]) -> OptionalTensors:
            inputs, directions = state[:count] + xs[count:], [*state[count:], *tangents[count:]]
            ys, dys = flat_jvp("jvp", function_of(self.graph), inputs, directions)
            return [*ys, *dys]

        made = flat_while_loop(step, [*xs[:count], *tangents[:count]])
        return made[:count], made[count:]

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        def step(carries: list[Tensor], _: list[Any]) -> OptionalTensors:
            state = carries[1:]
            going, inputs = state[0], state + xs[self.carried :]
            flags = batched_flags(inputs, self.graph.inputs)
            if not going.ndim:
                ys = flat_vmap(function_of(self.graph), inputs, flags, size)[0]
            else:  # each example stops on its own, and then keeps its state
                if any(node.routine for node in self.graph.nodes):
                    ys = run_masked(self.graph, going, inputs, flags, size)
                else:
                    ys = run_batched(with_assertion_mask(self.graph, going), [going, *inputs], [True, *flags], size)
                ys = [select_examples(going, y, broadcast_to(x, y.shape)) for x, y in zip(state, ys, strict=True)]
            return [ys[0].any(), *ys]

        ys = flat_while_loop(step, [xs[0].any(), *xs[: self.carried]])[1:]
        return ys, batched_flags(ys, self.graph.outputs)


def _refuse(dys: OptionalTensors) -> NoReturn:
    message = "a loop that is traced or batched has no gradient, since its length is not known beforehand."
    raise invalid(ValueError, f"{message} Use tw.scan with a fixed length, or jvp, or tw.stop_gradient.", "while_loop")


def flat_while_loop(step: StepFunction, init: OptionalTensors) -> list[Any]:
    """`while_loop` on flat lists: trace `step`, and repeat it for as long as the first carry is true."""
    body = trace_loop_body(step, init, [], "while_loop")
    return body.finish(While(body.graph, len(body.start))(body.start + body.constants))


@values.overridable
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """``while cond_fun(val): val = body_fun(val)``, from `init_val`, also where the condition is traced or batched.

    `val` is a pytree of tensors that keeps its structure, shapes and dtypes. Under jit or vmap there is no gradient.

    >>> tw.vmap(lambda x: tw.while_loop(lambda y: y < 10, lambda y: y * 2, x))(tw.array([1, 3])).tolist()
    [16, 12]
    """
    check_functions("while_loop", cond_fun=cond_fun, body_fun=body_fun)
    carry = Carry("while_loop", init_val)

    def test(state: list[Tensor]) -> Tensor | bool:
        return values.predicate(carry.call(cond_fun, state), "the result of cond_fun", "while_loop")

    def advance(state: list[Tensor]) -> list[Tensor]:
        return carry.after(state, carry.call(body_fun, state))

    state, carry.start = carry.start, []
    while values.can_run_eagerly([going := test(state)]):
        if not going:
            return carry.result(state)
        state = advance(state)

    def flagged(going: Tensor | bool, state: list[Tensor]) -> list[Tensor]:
        return [convert_to_tensor(going, "the predicate", backend=backend_of(state)), *state]

    def step(carries: list[Tensor], _: list[Any]) -> OptionalTensors:
        state = advance(carries[1:])
        return flagged(test(state), state)

    carry.assignments = assignments = Assignments("while_loop", is_loop=True)
    return carry.result(assignments.run(lambda: flat_while_loop(assignments.tracked(step), flagged(going, state)))[1:])
