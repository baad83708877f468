"""Operations on any graph: evaluating it through the engine, liveness, and dead code elimination."""

from collections.abc import Sequence
from typing import Any

from tensorweft.engine.arguments import replace_tensors
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend, var_backend
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import SCOPE
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE, HigherOrderPrimitive, OptionalTensors
from tensorweft.ops._shared.convert import placed


def evaluate(graph: Graph, xs: Sequence[Tensor], backend: Backend | None = None) -> list[Tensor]:
    """Run the nodes one by one through the engine, so that any running transform sees them.

    Each runs where it was traced, unless `backend` is given.
    """
    tensors = {var: placed(array, backend or var_backend(var), operand=True) for var, array in graph.constants.items()}
    tensors.update(zip(graph.inputs, xs, strict=True))
    tracing = TRACE.get() is not None  # in a trace, donating only sets a flag on the new node
    for node, finished in zip(graph.nodes, last_uses(graph.nodes, graph.outputs), strict=True):
        results = run_node(node, [tensors[var] for var in node.operands], tracing and node.donates, backend)
        tensors.update(zip(node.results, results, strict=True))
        del results
        for var in finished:
            del tensors[var]
    return [tensors[var]._snapshot() for var in graph.outputs]


def run_node(node: Node, xs: list[Tensor], donate: bool, backend: Backend | None = None) -> Sequence[Tensor]:
    if node.scope:
        return call_with(SCOPE, SCOPE.get() + node.scope, _run_node, node, xs, donate, backend)
    return _run_node(node, xs, donate, backend)


def _run_node(node: Node, xs: list[Tensor], donate: bool, backend: Backend | None) -> Sequence[Tensor]:
    if isinstance(node.routine, HigherOrderPrimitive):
        return node.routine(xs)
    backend = None if xs else backend or var_backend(node.results[0])
    made: Any = ENGINE.run_kernel(
        node.kernel, replace_tensors(node.inputs, xs), node.attrs, donate=donate, backend=backend
    )
    results: Sequence[Tensor] = made if node.several else (made,)
    return results


def last_uses(steps: Sequence[Any], outputs: Sequence[Var]) -> list[list[Var]]:
    """For each step, those of its operands and results that are dead after it."""
    needed, finished = set(outputs), []
    for step in reversed(steps):
        finished.append([var for var in dict.fromkeys((*step.operands, *step.results)) if var not in needed])
        needed.update(step.operands)
    return finished[::-1]


def pruned(graph: Graph, effects: bool = True) -> Graph:
    """The graph without the nodes that no output depends on. Nodes with side effects stay, unless `effects` is off."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if (effects and node.has_effects) or not needed.isdisjoint(node.results):
            kept.append(node._replace(routine=node.routine.without_effects()) if node.routine and not effects else node)
            needed.update(node.operands)
    constants = {var: array for var, array in graph.constants.items() if var in needed}
    return Graph(graph.inputs, kept[::-1], graph.outputs, constants)


class Barrier(HigherOrderPrimitive):
    name = "Barrier"
    takes_sparse_rows = True

    def results(self, xs: list[Tensor]) -> list[Value]:
        return [x._value for x in xs]

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return [x._snapshot() for x in xs]

    def pull_back(
        self, xs: list[Tensor], ys: list[Tensor], dys: OptionalTensors, wanted: list[bool]
    ) -> OptionalTensors:
        return dys

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        return self(xs), batched


barrier = Barrier()
"""An optimization barrier: the identity, but work on its results is never merged with the same work on its inputs."""
