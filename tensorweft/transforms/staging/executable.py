"""Compiling and running a graph on concrete tensors.

The lowered graph is cut into segments: sequences of nodes that one backend can compile together. The nodes between
them, such as loops and callbacks, run one by one.
"""

import contextvars
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorweft.engine.backends import host
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend, InvalidArrayError, var_backend
from tensorweft.engine.dispatch.execute import dtypes_of
from tensorweft.engine.errors import SCOPE, brief, invalid
from tensorweft.engine.profiling.profile import PROFILES, is_timing, timed_call
from tensorweft.engine.registry import Table
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import MOVES, SIGNATURES
from tensorweft.ops._shared.convert import placed
from tensorweft.transforms.staging.graphs import evaluate, last_uses, run_node
from tensorweft.transforms.staging.lowering import compiles, fold_constants, lower


def execute(graph: Graph, xs: list[Tensor], donate: bool = False) -> list[Tensor]:
    """Run the graph on concrete tensors, compiling it on first use.

    With `donate` the caller gives up the list and its tensors, no two of which may share a Value object. The graph's
    writes to them can then run in place.
    """
    return executable_for(graph)(xs if donate else [x._snapshot() for x in xs])


def executable_for(graph: Graph) -> "Executable":
    """The graph's cached executable. It is rebuilt if a kernel or rule has been registered, or its constants lost."""
    changes, executable = graph._derived.get(Executable, (None, None))
    if changes != Table.changes or executable.is_invalidated():
        executable = contextvars.Context().run(Executable, graph)  # outside any profile and name scope
        graph._derived[Executable] = Table.changes, executable
    made: Executable = executable
    return made


def _pinned(constant: Tensor) -> Tensor:
    """Mark a constant's storage as kept by a graph."""
    constant._value.concrete().storage.kept = True
    return constant


class Executable:
    """A compiled graph. Call it with a list of tensors, which it empties. It may overwrite a Value with no aliases."""

    def __init__(self, source: Graph) -> None:
        prelude, self.graph = fold_constants(lower(source))
        self._folded = list(map(_pinned, evaluate(prelude, [])))
        for x in self._folded:
            x._value.trust()
        self.steps = list(_partition(self.graph))
        self._run = _Schedule(self.graph, self.steps)
        self.fast_path = self._make_fast_path()
        """If the graph is a single segment, a function that runs it straight on the caller's Values. Else None."""

    def _make_fast_path(self) -> Callable[[list[Any]], list[Tensor]] | None:
        segment = self.steps[0] if len(self.steps) == 1 else None
        if not isinstance(segment, Segment) or Counter(segment.results) != Counter(self.graph.outputs):
            return None
        folded: list[Any] = [x._value for x in self._folded]
        if any(value.on_device is None for value in folded):
            return None
        places = {var: i for each in (self.graph.inputs, segment.results) for i, var in enumerate(each)}
        operands, order = ([places[var] for var in each] for each in (segment.operands, self.graph.outputs))

        def run(values: list[Any]) -> list[Tensor]:
            given = values + folded
            results = segment.call([given[i].alias() for i in operands])
            return [results[i] for i in order]

        return run

    def is_invalidated(self) -> bool:
        """Whether the device has lost one of the folded constants."""
        if not self._folded:
            return False
        values: list[Any] = [x._value for x in self._folded]
        return any(value.on_device and value.backend.has_lost(value.data) for value in values)

    def __call__(self, xs: list[Tensor]) -> list[Tensor]:
        xs += [x._snapshot() for x in self._folded]
        return self._run(xs)


class _Schedule:
    """Runs nodes and segments in order. Each Var has a numbered slot, which is cleared after its last use."""

    def __init__(self, graph: Graph, steps: Sequence["Node | Segment"]) -> None:
        slots = {var: i for i, var in enumerate([*graph.inputs, *(var for step in steps for var in step.results)])}
        self._blank: list[Any] = [None] * (len(slots) - len(graph.inputs))
        for var in [*(var for step in steps for var in step.operands), *graph.outputs]:
            if var not in slots:
                slots[var] = len(slots)
                self._blank.append(_pinned(placed(graph.constants[var], var_backend(var), operand=True)))
        self._steps: list[Any] = []
        outside = set(graph.inputs)  # may be the caller's memory, so only eager code's writes may change it
        for step, ends in zip(steps, last_uses(steps, [*graph.outputs, *graph.constants]), strict=True):
            if isinstance(step, Segment):
                run = step.runner([var not in ends for var in step.operands])
            else:
                run = _node_runner(step, ends, outside)
            self._steps.append((run, *([slots[var] for var in each] for each in (step.operands, step.results, ends))))
        self._outputs = [slots[var] for var in graph.outputs]
        last = {var: i for i, var in enumerate(graph.outputs) if var not in graph.constants}
        self._shared = [i for i, var in enumerate(graph.outputs) if last.get(var) != i]

    def __call__(self, xs: list[Tensor]) -> list[Tensor]:
        slots = xs + self._blank
        xs.clear()
        for run, operands, results, ends in self._steps:
            for i, result in zip(results, run([slots[i] for i in operands]), strict=True):
                slots[i] = result
            result = None
            for i in ends:
                slots[i] = None
        outputs = [slots[i] for i in self._outputs]
        for i in self._shared:
            outputs[i] = outputs[i]._snapshot()
        return outputs


def _node_runner(node: Node, ends: list[Var], outside: set[Var]) -> Callable[[list[Tensor]], Sequence[Any]]:
    """A function that runs one node, and donates its first operand where that is safe.

    `ends` are the Vars that are dead after the node. `outside` are those that may be in the caller's memory, and the
    node's results are added to it if they may be too.
    """
    donate = False
    if node.operands and not node.several:
        first, (result,) = node.operands[0], node.results
        fits = node.kernel in SIGNATURES and (first.shape, first.dtype) == (result.shape, result.dtype)
        donate = first in ends and (node.donates or (fits and first not in outside))
    if not outside.isdisjoint(node.operands) and (node.donates or node.kernel in MOVES or node.routine):
        outside.update(node.results)
    return lambda xs: run_node(node, xs, donate)


def _partition(graph: Graph) -> Iterator["Node | Segment"]:
    """Yield a segment for each sequence of nodes that one backend can compile, and the other nodes singly."""
    runs = [(backend, list(nodes)) for backend, nodes in itertools.groupby(graph.nodes, _compiling_backend)]
    last_run = {var: i for i, (_, nodes) in enumerate(runs) for node in nodes for var in node.operands}
    last_run |= dict.fromkeys(graph.outputs, len(runs))
    for i, (backend, nodes) in enumerate(runs):
        if backend is None:
            yield from nodes
            continue
        made = dict.fromkeys(var for node in nodes for var in node.results)
        given = dict.fromkeys(var for node in nodes for var in node.operands if var not in made)
        constants = {var: graph.constants[var] for var in given if var in graph.constants}
        inputs = [var for var in given if var not in constants]
        yield Segment(backend, Graph(inputs, nodes, [var for var in made if last_run.get(var, i) > i], constants))


def _compiling_backend(node: Node) -> Backend | None:
    if node.routine:
        return None
    backend = var_backend(node.results[0])
    has_kernel = node.kernel in backend._kernels and compiles(backend)
    types = dtypes_of([*node.operands, *node.results], node.attrs)
    return backend if has_kernel and backend.dtypes.issuperset(types) else None


class Segment:
    """Consecutive nodes that `Backend.compile` has made one function of. If it declines, they run one by one."""

    def __init__(self, backend: Backend, graph: Graph) -> None:
        self.backend, self.graph = backend, graph
        self.operands, self.results = graph.inputs, graph.outputs
        self.function = backend.compile(graph)
        self._kernels = [node.scope + node.kernel for node in graph.nodes]
        self._specs = [(var.shape, var.dtype) for var in graph.outputs]
        self._one_by_one: _Schedule | None = None

    def runner(self, needed_later: list[bool]) -> Callable[[list[Tensor]], Sequence[Any]]:
        kept = [i for i, needed in enumerate(needed_later) if needed]
        given_up = [i for i, needed in enumerate(needed_later) if not needed and self.function is NotImplemented]

        def run(xs: list[Tensor]) -> list[Tensor]:
            values: list[Any] = [x._value for x in xs]
            for i in [i for i, value in enumerate(values) if value.on_device is None]:
                values[i].upload()
            for i in kept:
                values[i] = values[i].alias()
            for i in given_up:
                del xs[i]._value  # so that a reshape of it can be written to in place
            return self.call(values)

        return run

    def call(self, values: list[Any]) -> list[Tensor]:
        """Run it. The segment takes over the list and its Values, all of which must be on the device."""
        if self.function is NotImplemented:
            arrays = NotImplemented
        elif PROFILES.get() and is_timing():
            arrays, _ = timed_call("jit", self.function, *[v.data for v in values])
        else:
            arrays = self.function(*[v.data for v in values])
        if arrays is NotImplemented:
            self._one_by_one = self._one_by_one or _Schedule(self.graph, self.graph.nodes)
            xs = list(map(Tensor, values))
            values.clear()
            return self._one_by_one(xs)
        for profile in PROFILES.get():
            profile.kernels += [scope + name for name in self._kernels] if (scope := SCOPE.get()) else self._kernels
        return self._held(arrays, values)

    def _held(self, arrays: Any, sources: list[Any]) -> list[Tensor]:
        """Wrap the arrays that the compiled function returned as tensors, and check their shapes and dtypes."""
        try:
            made = host.wrap_all(self.backend, tuple(arrays), sources)
            if [(value.shape, value.dtype) for value in made] == self._specs:
                return list(map(Tensor, made))
            got = str([Var(value.shape, value.dtype, value.backend) for value in made])
        except (InvalidArrayError, TypeError):
            got = brief(arrays)
        message = f"what {type(self.backend).__name__}.compile made returned {got}, where {list(self.results)} are due."
        raise invalid(RuntimeError, f"{message} Correct it, or report this to its authors.", "jit")
