"""jit's executable on the cpu: a list of NumPy calls on bare arrays, with no tensors between them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.host import HostBackend, quietly
from tensorweft.engine.profiling.profile import running_profiles
from tensorweft.kernels.cpu._shared import Array
from tensorweft.kernels.cpu.elementwise import UFUNCS

_LARGE = 2**16  # elements. From here on a write in place saves more than the engine's bookkeeping costs.
_ALLOCATING = {*UFUNCS, names.MatMul}
_PLAIN = {names.Add, names.Exp, names.Greater, names.Log, names.Multiply, names.Negative, names.Subtract}


class CpuBackend(HostBackend):
    def compile(self, graph: Graph) -> Any:
        """Compile `graph`, unless it has a plugin's kernel, which the engine must check, or a large write in place."""
        for node in graph.nodes:
            if self._kernels[node.kernel].from_plugin or (node.donates and math.prod(node.results[0].shape) >= _LARGE):
                return NotImplemented
        return _Calls(self, graph)


class _Calls:
    def __init__(self, backend: HostBackend, graph: Graph) -> None:
        made = [var for node in graph.nodes for var in node.results]
        slots = {var: i for i, var in enumerate([*graph.inputs, *graph.constants, *made])}
        # A result may be a view of a constant, which must then not be written to.
        self._blank = [*(np.broadcast_to(each, ()) for each in graph.constants.values()), *[None] * len(made)]
        self._outputs = [slots[var] for var in graph.outputs]
        outputs = set(graph.outputs)
        last = {var: node for node in graph.nodes for var in node.operands if var not in outputs}
        own = {var for node in graph.nodes if node.kernel in _ALLOCATING for var in node.results}
        own -= {var for node in graph.nodes if node.kernel not in _ALLOCATING for var in node.operands}
        self._steps, self._ledger, overwritten = [], backend.ledger, dict[Var, Var]()
        for node in graph.nodes:
            ends = {var for var in node.operands if last.get(var) is node}
            places = [slots[var] for var in node.operands]
            function, first = _function(backend, node), slots[node.results[0]]
            if isinstance(function, np.ufunc):  # pass it a dead operand as `out`
                for var in [var for var in node.operands if var in ends & own and _alike(var, node)][:1]:
                    places.append(slots[var])
                    overwritten[node.results[0]] = var
            given = operator.itemgetter(*places) if len(places) > 1 else operator.itemgetter(slice(*_around(places)))
            target = slice(first, first + len(node.results)) if node.several else first
            self._steps.append((function, given, target, [slots[var] for var in ends if math.prod(var.shape) > 1]))
        self._peak = _peak_bytes(graph, overwritten)

    def __call__(self, *arrays: Array) -> Any:
        """NotImplemented has the engine run the graph kernel by kernel: for a profile, or to give an error its name."""
        if running_profiles():
            return NotImplemented
        try:
            results = quietly().run(self._run, [*arrays, *self._blank])
        except (MemoryError, OverflowError, ValueError):
            return NotImplemented
        if (ledger := self._ledger)._live + self._peak > ledger.peak:  # which is quicker to read, and never less
            ledger.peak = max(ledger.live + self._peak, ledger.peak)
        return results

    def _run(self, slots: list[Any]) -> list[Array]:
        for function, given, target, ends in self._steps:
            slots[target] = function(*given(slots))
            for i in ends:
                slots[i] = None
        return [slots[i] for i in self._outputs]


def _peak_bytes(graph: Graph, overwritten: dict[Var, Var]) -> int:
    """The most memory that the graph's temporaries take at once.

    They are not tensors, so the ledger cannot see them.
    """
    bases: dict[Var, Var] = {}
    for node in graph.nodes:
        if under := node.operands[0] if node.kernel in names.VIEWS else overwritten.get(node.results[0]):
            bases[node.results[0]] = bases.get(under, under)
    last: dict[Var, Node | None] = {bases.get(var, var): node for node in graph.nodes for var in node.operands}
    last |= {bases.get(var, var): None for var in graph.outputs}
    held: dict[Var, int] = {}
    live = peak = 0
    for node in graph.nodes:
        for var in (var for var in node.results if var not in bases):
            live += held.setdefault(var, math.prod(var.shape) * var.dtype.itemsize)
        peak = max(peak, live)
        live -= sum(held.pop(var, 0) for var in (bases.get(x, x) for x in node.operands) if last[var] is node)
    return peak


def _around(places: list[int]) -> tuple[int, int]:
    return (places[0], places[0] + 1) if places else (0, 0)


def _alike(var: Var, node: Node) -> bool:
    return (var.shape, var.dtype) == (node.results[0].shape, node.results[0].dtype)


def _function(backend: HostBackend, node: Node) -> Callable[..., Any]:
    """The function that runs `node`, given its operands in order.

    NumPy returns a scalar for a result with no axes, so such results are converted to arrays for the next kernel.
    """
    dtypes = {var.dtype for var in (*node.operands, *node.results)}
    if node.results[0].shape:
        if node.kernel in _PLAIN:
            return UFUNCS[node.kernel]
        if node.kernel == names.MatMul and [(each.kind, each.itemsize >= 4) for each in dtypes] == [("f", True)]:
            return operator.matmul
    kernel = functools.partial(backend._kernels[node.kernel].function, **node.attrs)
    if list(node.inputs.values()) == list(node.operands) and all(var.shape for var in node.results):
        return kernel

    def call(*arrays: Array) -> Any:
        given = iter(arrays)
        result = kernel(
            **{
                key: each and ([next(given) for _ in each] if isinstance(each, list) else next(given))
                for key, each in node.inputs.items()
            }
        )
        return tuple(map(np.asarray, result)) if node.several else np.asarray(result)

    return call
