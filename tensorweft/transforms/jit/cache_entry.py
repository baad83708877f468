"""One entry of jit's cache: a traced graph, its guards, and how a call's tensors and objects are tied to it."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.backends.memory import call_with_one_owner_less
from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.geometry import Geometry, overlap
from tensorweft.engine.interrupt_safe import call_with_locks
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views
from tensorweft.ops._shared.convert import backend_of
from tensorweft.ops._shared.scalars import as_parameter, is_parameter
from tensorweft.transforms.guards.mutations import Edit, contents, edits
from tensorweft.transforms.guards.reachable import ReachableState
from tensorweft.transforms.guards.sources import Guards, Sources, name_of
from tensorweft.transforms.jit.aliases import Aliases
from tensorweft.transforms.jit.host_arguments import HostArgument, HostArithmetic, is_host_argument
from tensorweft.transforms.jit.results import CONTAINERS, GUARDED, HOST_VALUES, OUTPUTS, RecipeBuilder
from tensorweft.transforms.jit.signature import ByReference, Static, is_passed_by_reference
from tensorweft.transforms.modules.journal import JOURNAL, StatefulNode
from tensorweft.transforms.pytree.nodes import PyTreeNode
from tensorweft.transforms.pytree.tree import children, with_children
from tensorweft.transforms.staging.call import GraphCall
from tensorweft.transforms.staging.executable import executable_for
from tensorweft.transforms.staging.tracing import Trace

CAPTURED = -1
"""In a set of the positions of overlapping arguments, this stands for a captured tensor."""

_LARGE_BYTES = 2**20


class CallInputs(NamedTuple):
    """What one call supplies to a cache entry."""

    tensors: list[Tensor]
    """One for each input of the graph."""
    objects: list[Any]
    """What the guards' sources lead to in this call."""
    numbers: list[Any]
    """The host arguments, followed by the results of the arithmetic on them."""


class CacheEntry:
    """One trace of a function. Making an entry traces it, `bind` checks a later call against it, and `run` runs it.

    The graph's inputs are the tensors among the arguments, followed by the captured tensors. Its outputs are the
    tensors that the function returns or assigns, followed by the new values of the inputs that it writes to.
    """

    graph: Graph
    unguardable: str | None
    """The name of something that the trace depends on and no guard can check. If set, the entry serves one call."""
    assigns: bool
    """Whether the function mutates Python state outside itself."""
    is_replayed = False
    _captured: dict[int, int]
    """For each captured input of the graph, by its position, the position of its source."""

    def __init__(self, function: Any, tree: Any, leaves: list[Any], names: list[str], shared: frozenset[int]) -> None:
        """Trace `function`. `names` has the name of a parameter, or a description, for each leaf.

        The leaves at the positions `shared` overlap another input, so they are captured rather than passed.
        """
        self._arguments = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and i not in shared]
        self._host_arguments = [i for i, leaf in enumerate(leaves) if is_host_argument(leaf)]
        self._by_reference = sorted(set(range(len(leaves))).difference(self._arguments, self._host_arguments))
        self._arithmetic, trace = HostArithmetic(), Trace("jit")
        roots = self._roots(function, leaves)
        state = ReachableState(function, roots[1:], [names[i] for i in self._by_reference], map(type, _nodes(tree)))
        sources = state.sources
        if not shared:
            trace.direct_views = {id(x) for x in state.tensors() if id(x._base) not in sources.positions}
        exact = trace.run(self._record, trace, state, tree, leaves)
        self._guards = Guards(sources, set(sources.tensors) if shared else exact)
        self._inexact = [] if shared else [i for i, at in self._captured.items() if at not in exact]
        self.unguardable = self.unguardable or state.unguarded.unguardable
        if not self.unguardable and self._guards.check(roots) is None:
            self.unguardable = self._guards.failed_guard(roots)
        largest = max(state.sizes, key=state.sizes.__getitem__, default=0)
        self.costly = name_of(sources.entries, largest) if sum(state.sizes.values()) > _LARGE_BYTES else None
        """The name of the largest object that the guards compare, if they take noticeable time."""
        self.is_large = sum(array.nbytes for array in self.graph.constants.values()) > _LARGE_BYTES
        self.first: CallInputs | None = self._call_inputs(sources.objects, leaves)
        """The inputs of the call that was traced. The cache takes them, so that the entry does not keep them alive."""

    def _record(self, trace: Trace, state: ReachableState, tree: Any, leaves: list[Any]) -> set[int]:
        """Run the function under `trace`, undo its mutations, and build the graph and the recipe.

        Return the sources of the tensors whose exact offset and strides have to be guarded.
        """
        sources, given = state.sources, self._placeholders(trace, leaves)
        arguments = [given[i] for i in self._arguments]
        inputs = list(map(trace.var_of, arguments))
        args, kwargs = copies = _with_leaves(tree, iter(given))
        containers = _containers(copies)
        before = [contents(_mutable_part(each)) for each in containers]
        try:
            result = state.unguarded.watch(lambda: sources.objects[1](*args, **kwargs))
        finally:
            made = state.mutations.undo()
        state.unguarded.raise_violation()
        state.follow_what_ran()

        # The recipe: how each call rebuilds the result and repeats the mutations.
        changes = [((GUARDED, at), edit) for at, edit in made]
        for i, (each, then) in enumerate(zip(containers, before, strict=True)):
            changes += [((CONTAINERS, i), edit) for edit in _edits(each, then)]
        builder = RecipeBuilder(sources, containers, backend_of(given))
        self._recipe, self._needs = builder.recipe(result, changes), builder.lists_used
        self.unguardable = builder.unrepeatable and f"the {builder.unrepeatable} that it makes"
        # A tensor that is neither guarded nor made in the trace must have been assigned by another thread.
        for at, edit in made:
            for x in edit.arguments:
                if type(x) is Tensor and not (
                    id(x) in sources.positions or x._base is not None or trace.owns(x._value)
                ):
                    self.unguardable = f"what another thread assigns to {name_of(sources.entries, at)}"
        self.assigns = bool(made)
        state.mutations.guard_targets(made)
        for at in state.static_attributes if builder.builds_module else ():
            sources.guard(at)

        # The graph, and where each call finds its inputs. A host argument or a random state has a supplier, which is a
        # function that returns the tensor. Any other captured tensor is found through its source.
        self._aliases = Aliases(trace, builder.tensors, arguments)
        results, self._aliases.outputs = self._aliases.outputs, []
        self._parameters = [i for i in self._arguments if is_parameter(given[i])]
        self._written = [i for i, x in enumerate(arguments) if trace.var_of(x) is not inputs[i]]
        self._note_strides(leaves, arguments)
        self.graph, captured, written = trace.close(inputs, results + [arguments[i] for i in self._written])
        trace.materialize_constants(results + builder.tensors)
        self._written += [len(inputs) + i for i in written]
        supplied = {i: trace.suppliers.get(id(x)) for i, x in enumerate(captured, len(inputs))}
        self._suppliers = [(i, found[1]) for i, found in supplied.items() if found]
        self._random_states = [i for i in self._written if supplied.get(i)]
        self._captured = {i: sources.position_of(x) for i, x in enumerate(captured, len(inputs)) if not supplied[i]}
        self._positions = [self._captured.get(i, 0) for i in supplied]
        exact = {self._captured[i] for i in self._aliases.viewed.union(self._written) if i in self._captured}
        return exact | _guard_bases(sources, trace)

    def _note_strides(self, leaves: list[Any], arguments: list[Tensor]) -> None:
        """Record the strides of the arguments whose memory layout the function depended on.

        For an argument that it only reads, their pattern is enough. Otherwise they have to match exactly.
        """
        exact = self._aliases.viewed.union(self._written)
        self._strides = [
            (i, n in exact, views.strides_of(leaves[i], n in exact))
            for n, (i, x) in enumerate(zip(self._arguments, arguments, strict=True))
            if x._view_group or (x._geometry and x.shape)
        ]

    def _roots(self, function: Callable[..., Any], leaves: list[Any]) -> list[Any]:
        """The objects that the guards start from: the function, and the leaves that it gets as they are."""
        if not self._by_reference:
            return [function]
        return [function, *[x.value if isinstance(x := leaves[i], Static) else x for i in self._by_reference]]

    def _placeholders(self, trace: Trace, leaves: list[Any]) -> list[Any]:
        """The leaves as the function gets them, with tracers for the tensors and the host arguments."""
        given = [leaf.value if isinstance(leaf, Static) else leaf for leaf in leaves]
        backend = backend_of(leaves) or find_backend(None)
        for i in self._arguments:
            given[i] = views.like_view(trace.placeholder(leaves[i]._value), leaves[i]._geometry)
        for i in self._host_arguments:
            place = backend if isinstance(leaves[i], np.ndarray) else find_backend(None)
            given[i] = HostArgument(trace, self._arithmetic, leaves[i], place)
        return given

    def bind(self, function: Callable[..., Any], leaves: list[Any]) -> CallInputs | None:
        """Check the guards and collect the call's inputs. Return None if the trace does not hold for this call."""
        for i, exact, strides in self._strides:  # they decide whether a reshape is a view or a copy
            if (strides or leaves[i]._geometry) and views.strides_of(leaves[i], exact) != strides:
                return None
        objects = self._guards.check(self._roots(function, leaves))
        return None if objects is None else self._call_inputs(objects, leaves)

    def _call_inputs(self, objects: list[Any], leaves: list[Any]) -> CallInputs | None:
        tensors = [*map(leaves.__getitem__, self._arguments), *map(objects.__getitem__, self._positions)]
        numbers = []
        if self._suppliers or HOST_VALUES in self._needs:
            numbers = [leaves[i] for i in self._host_arguments]
            self._arithmetic.evaluate(numbers)
            for i, supplier in self._suppliers:
                tensors[i] = supplier(numbers)
                if tensors[i] is None:
                    return None
        return CallInputs(tensors, objects, numbers)

    def failed_guard(self, function: Callable[..., Any], leaves: list[Any]) -> str | None:
        """The name of something that has changed since the trace, for the warning about retracing."""
        roots = self._roots(function, leaves)
        return self._guards.failed_guard(roots) if self._guards.check(roots) is None else None

    def overlaps(self, tensors: list[Tensor]) -> frozenset[int]:
        """The positions of the arguments that share a base in which inputs overlap, and one of them is written to."""
        if not self._written:
            return frozenset()
        bases = [id(tensor if tensor._base is None else tensor._base) for tensor in tensors]
        if len(set(bases)) == len(bases):
            return frozenset()
        by_base: dict[int, list[Geometry]] = {bases[i]: [] for i in self._written}
        for tensor, base in zip(tensors, bases, strict=True):
            if base in by_base:
                by_base[base].append(views.geometry_of(tensor))
        contested = {base for base, parts in by_base.items() if len(parts) > 1 and overlap(parts)}
        found = {at for at, base in zip(self._arguments, bases, strict=False) if base in contested}
        return frozenset(found | {CAPTURED for i in self._inexact if bases[i] in contested})

    def without_aliases(self, call: CallInputs, tree: Any) -> Any:
        """The arguments to call again with if a container among them is aliased, and else None.

        The function was traced on copies of its containers. That is wrong if it mutates containers and can reach one of
        these in a second way too. Such arguments are wrapped in `ByReference`.
        """
        if not (self.assigns or CONTAINERS in self._needs):
            return None
        counts = collections.Counter(map(id, _containers(tree)))
        aliased = {key for key, count in counts.items() if count > 1} | (counts.keys() & map(id, call.objects))
        if not aliased:
            return None

        def wrapped(argument: Any) -> Any:
            return argument if aliased.isdisjoint(map(id, _containers(argument))) else ByReference(argument)

        return tuple(map(wrapped, tree[0])), {name: wrapped(each) for name, each in tree[1].items()}

    def run(self, call: CallInputs, tree: Any, leaves: list[Any]) -> Any:
        """Execute the graph, write to the inputs that it changes, replay the mutations, and return the result."""
        tensors, objects, numbers = call
        for i in self._parameters:
            as_parameter(leaves[i])
        if self._written:
            written = [tensors[i] for i in self._written]
            outputs = call_with_locks(map(views.locked, written), self._execute_and_write, tensors, written)
        else:
            outputs = self._execute(tensors)
        if not self._aliases.is_plain:
            outputs = self._aliases.results(tensors, outputs)
        if not self._recipe.steps and self._recipe.result[0] == OUTPUTS:
            return outputs[0]
        if self.assigns and (journal := JOURNAL.get()):  # the edits bypass the modules' attribute hooks
            for module in filter(lambda obj: issubclass(type(obj), StatefulNode), objects):
                journal.watch(module)
        containers = _containers(tree) if CONTAINERS in self._needs else []
        return self._recipe.follow(objects, containers, numbers, outputs)

    def _execute_and_write(self, tensors: list[Tensor], written: list[Tensor]) -> list[Tensor]:
        for i in self._random_states:  # another thread may have drawn since `bind`
            tensors[i]._value.trust()
        outputs = self._execute(tensors)
        views.replace_all(written, outputs[self._aliases.count :])
        return outputs

    def _execute(self, tensors: list[Tensor]) -> list[Tensor]:
        """Run the executable, or a `GraphCall` if another transform traces an input.

        An input that is about to be replaced does not count as an owner of its memory, which may thus be overwritten.
        """
        values: list[Any] = [tensor._value for tensor in tensors]
        if None in [value.on_device for value in values]:
            values = [tensor._current() for tensor in tensors]
            if any(type(value) is not Concrete for value in values):
                return GraphCall(self.graph)(tensors)
            for value in values:
                if value.on_device is None and value.dtype in value.backend.dtypes:
                    value.upload()
        executable = executable_for(self.graph)
        if executable.fast_path and not self._written:
            return executable.fast_path(values)
        xs = [Tensor(value.alias()) for value in values]
        replaced = [storage for i in self._written if (storage := views.release_views(tensors[i], values[i]))]
        values.clear()
        return call_with_one_owner_less(replaced, executable, xs)


def _guard_bases(sources: Sources, trace: Trace) -> set[int]:
    """Guard the bases through which the trace may have read views. Return the sources of those views and bases."""
    for view in trace.views.values():
        sources.position_of(view)
    exact = set()
    for at in list(sources.tensors):
        if (base := sources.objects[at]._base) is not None and id(base) in trace.captures:
            exact |= {at, sources.guard(sources.add(at, getattr, "_base"))}
    return exact


def _with_leaves(tree: Any, leaves: Iterator[Any]) -> Any:
    """A copy of the arguments' containers with other leaves. What is passed by reference counts as a leaf."""
    if tree is None:
        return None
    if is_passed_by_reference(tree) or (subtrees := children(tree)) is None:
        return next(leaves)
    return with_children(tree, [_with_leaves(each, leaves) for each in subtrees.values()])


def _nodes(tree: Any) -> Iterator[Any]:
    """Yield the tuples, lists, dicts and composite tensors among the arguments, inner ones first."""
    if not is_passed_by_reference(tree) and (subtrees := children(tree)) is not None:
        for subtree in subtrees.values():
            yield from _nodes(subtree)
        yield tree


def _containers(tree: Any) -> list[Any]:
    """The mutable ones among `_nodes`."""
    return [node for node in _nodes(tree) if not isinstance(node, tuple)]


def _mutable_part(container: Any) -> Any:
    return vars(container) if isinstance(container, PyTreeNode) else container


def _edits(container: Any, before: Any) -> Iterator[Edit]:
    for function, arguments in edits(inside := _mutable_part(container), before, contents(inside)):
        yield Edit(lambda holder, *given, edit=function: edit(_mutable_part(holder), *given), arguments)
