"""Choosing the values that the backward pass of ``grad(jit(f))`` computes again, rather than have them stored.

On a backend that fuses, an elementwise value takes no memory unless it is a residual. Computed again, it fuses into the
backward pass as well, so that `gelu`, say, keeps its input alone.
"""

import math
from collections.abc import Iterable, Sequence, Set

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Node, Var
from tensorweft.engine.backends.protocol import var_backend

_FUSIBLE = names.ELEMENTWISE | names.VIEWS | {names.Cast, names.Clip, names.Fill, names.Where}
_MOST_STEPS = 32  # for one value


def recomputed(nodes: Sequence[Node], outputs: Sequence[Var], needed: Set[Var]) -> set[Var]:
    """Those results of the forward pass's `nodes` to compute again, so that storing `needed` takes fewer bytes."""
    steps, sources = _recipes(nodes, outputs)
    made = {var for node in nodes for var in node.results}
    # Values that share a source gain together, so each such set is judged as one.
    sets: list[tuple[set[Var], set[Var]]] = []
    for var in filter(needed.__contains__, steps):
        values, costs = {var}, (sources[var] & made) - needed
        for other in [each for each in sets if not costs.isdisjoint(each[1])]:
            sets.remove(other)
            values, costs = values | other[0], costs | other[1]
        sets.append((values, costs))
    return {step for values, costs in sets if _bytes(costs) < _bytes(values) for var in values for step in steps[var]}


def _recipes(nodes: Sequence[Node], outputs: Sequence[Var]) -> tuple[dict[Var, set[Var]], dict[Var, set[Var]]]:
    """For each value that fusion need not store: the values on the way to it, and the stored ones they start from."""
    stored = set(outputs)
    for node in reversed(nodes):
        if node.kernel not in _FUSIBLE or (node.kernel in names.VIEWS and node.results[0] in stored):
            stored.update(node.operands, node.results)
    steps: dict[Var, set[Var]] = {}
    sources: dict[Var, set[Var]] = {}
    for node in nodes:
        if node.kernel in _FUSIBLE and (result := node.results[0]) not in stored and _is_fused(result):
            own = {result}.union(*(steps.get(var, ()) for var in node.operands))
            if len(own) <= _MOST_STEPS:
                steps[result], sources[result] = own, set().union(*(sources.get(var, {var}) for var in node.operands))
    return steps, sources


def _is_fused(var: Var) -> bool:
    """Whether the backend of `var` fuses. Only such a one compiles composites."""
    return var_backend(var)._composites is not None


def _bytes(variables: Iterable[Var]) -> int:
    return sum(math.prod(var.shape) * var.dtype.itemsize for var in variables)
