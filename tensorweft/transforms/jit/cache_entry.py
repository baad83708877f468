"""One trace of a jitted function, and what ties its graph to the tensors and objects of each call."""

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
from tensorweft.transforms.staging.call import Call
from tensorweft.transforms.staging.executable import executable_for
from tensorweft.transforms.staging.tracing import Trace

CAPTURED = -1
"""Among the positions of the arguments that overlap, it stands for a captured tensor."""

_LARGE_BYTES = 2**20  # bytes


class CallInputs(NamedTuple):
    """What one call gives a program."""

    cells: list[Tensor]
    """One for each input of the graph."""
    things: list[Any]
    numbers: list[Any]


class CacheEntry:
    """The graph's inputs are the tensors among the arguments, then the captured ones.

    Its outputs are the tensors that the function returns or assigns, then the new values of the inputs that are written
    to. The leaves at the positions `shared` overlap with another input, so they are captured instead of passed.
    """

    graph: Graph
    doubt: str | None
    """What it depends on and cannot guard. Then it serves one call."""
    assigns: bool
    is_replayed = False
    _captured: dict[int, int]
    """From the position of an input to its position among the guards' things."""

    def __init__(self, function: Any, tree: Any, leaves: list[Any], names: list[str], shared: frozenset[int]) -> None:
        """`names` has a parameter or a description for each leaf."""
        self._arguments = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and i not in shared]
        self._numbers = [i for i, leaf in enumerate(leaves) if is_host_argument(leaf)]
        self._objects = sorted(set(range(len(leaves))).difference(self._arguments, self._numbers))
        self._terms, tracer = HostArithmetic(), Trace("jit")
        roots = self._roots(function, leaves)
        survey = ReachableState(function, roots[1:], [names[i] for i in self._objects], map(type, _nodes(tree)))
        links = survey.links
        if not shared:
            tracer.whole = {id(x) for x in survey.tensors() if id(x._base) not in links.positions}
        exact = tracer.run(self._record, tracer, survey, tree, leaves)
        self._guards = Guards(links, set(links.tensors) if shared else exact)
        self._inexact = [] if shared else [i for i, at in self._captured.items() if at not in exact]
        self.doubt = self.doubt or survey.hidden.doubt
        if not self.doubt and self._guards.follow(roots) is None:
            self.doubt = self._guards.culprit(roots)
        largest = max(survey.sizes, key=survey.sizes.__getitem__, default=0)
        self.costly = name_of(links.links, largest) if sum(survey.sizes.values()) > _LARGE_BYTES else None
        """The largest thing that the guards compare, if they take real time."""
        self.is_large = sum(array.nbytes for array in self.graph.constants.values()) > _LARGE_BYTES
        self.first: CallInputs | None = self._binding(links.things, leaves)

    def _record(self, tracer: Trace, survey: ReachableState, tree: Any, leaves: list[Any]) -> set[int]:
        """It gives the positions among the links of the tensors whose places in their bases count."""
        links, given = survey.links, self._stand_ins(tracer, leaves)
        arguments = [given[i] for i in self._arguments]
        inputs = list(map(tracer.var_of, arguments))
        args, kwargs = copies = _with_leaves(tree, iter(given))
        containers = _containers(copies)
        before = [contents(_mutable_part(each)) for each in containers]
        try:
            result = survey.hidden.watch(lambda: links.things[1](*args, **kwargs))
        finally:
            made = survey.mutations.undo()
        survey.hidden.refuse()
        survey.follow_what_ran()

        changes = [((GUARDED, at), edit) for at, edit in made]
        for i, (each, then) in enumerate(zip(containers, before, strict=True)):
            changes += [((CONTAINERS, i), edit) for edit in _edits(each, then)]
        planner = RecipeBuilder(links, containers, backend_of(given))
        self._recipe, self._needs = planner.recipe(result, changes), planner.sources
        self.doubt = planner.unrepeatable and f"the {planner.unrepeatable} that it makes"
        for at, edit in made:  # the function cannot have got such a tensor from anywhere that is guarded
            for x in edit.arguments:
                if type(x) is Tensor and not (id(x) in links.positions or x._base is not None or tracer.owns(x._value)):
                    self.doubt = f"what another thread assigns to {name_of(links.links, at)}"
        self.assigns = bool(made)
        survey.mutations.guard_targets(made)
        for at in survey.settings if planner.builds_module else ():
            links.pin(at)

        self._aliases = Aliases(tracer, planner.tensors, arguments)
        results, self._aliases.outputs = self._aliases.outputs, []
        self._parameters = [i for i in self._arguments if is_parameter(given[i])]
        self._written = [i for i, x in enumerate(arguments) if tracer.var_of(x) is not inputs[i]]
        self._note_strides(leaves, arguments)
        self.graph, captured, written = tracer.close(inputs, results + [arguments[i] for i in self._written])
        tracer.settle_constants(results + planner.tensors)
        self._written += [len(inputs) + i for i in written]
        followed = {i: tracer.sources.get(id(x)) for i, x in enumerate(captured, len(inputs))}
        self._sources = [(i, found[1]) for i, found in followed.items() if found]
        self._random_states = [i for i in self._written if followed.get(i)]
        self._captured = {i: links.position_of(x) for i, x in enumerate(captured, len(inputs)) if not followed[i]}
        self._positions = [self._captured.get(i, 0) for i in followed]
        exact = {self._captured[i] for i in self._aliases.viewed.union(self._written) if i in self._captured}
        return exact | _guard_bases(links, tracer)

    def _note_strides(self, leaves: list[Any], arguments: list[Tensor]) -> None:
        """Of the arguments whose geometry the function has used. Where it only reads, their pattern is enough."""
        exact = self._aliases.viewed.union(self._written)
        self._strides = [
            (i, n in exact, views.strides_of(leaves[i], n in exact))
            for n, (i, x) in enumerate(zip(self._arguments, arguments, strict=True))
            if x._view_group or (x._geometry and x.shape)
        ]

    def _roots(self, function: Callable[..., Any], leaves: list[Any]) -> list[Any]:
        if not self._objects:
            return [function]
        return [function, *[x.value if isinstance(x := leaves[i], Static) else x for i in self._objects]]

    def _stand_ins(self, tracer: Trace, leaves: list[Any]) -> list[Any]:
        given = [leaf.value if isinstance(leaf, Static) else leaf for leaf in leaves]
        backend = backend_of(leaves) or find_backend(None)
        for i in self._arguments:
            given[i] = views.like_view(tracer.stand_in(leaves[i]._value), leaves[i]._geometry)
        for i in self._numbers:
            place = backend if isinstance(leaves[i], np.ndarray) else find_backend(None)
            given[i] = HostArgument(tracer, self._terms, leaves[i], place)
        return given

    def bind(self, function: Callable[..., Any], leaves: list[Any]) -> CallInputs | None:
        """None if the trace does not hold for this call."""
        for i, exact, strides in self._strides:  # a reshape is a view for some, and else a copy
            if (strides or leaves[i]._geometry) and views.strides_of(leaves[i], exact) != strides:
                return None
        things = self._guards.follow(self._roots(function, leaves))
        return None if things is None else self._binding(things, leaves)

    def _binding(self, things: list[Any], leaves: list[Any]) -> CallInputs | None:
        cells = [*map(leaves.__getitem__, self._arguments), *map(things.__getitem__, self._positions)]
        numbers = []
        if self._sources or HOST_VALUES in self._needs:
            numbers = [leaves[i] for i in self._numbers]
            self._terms.evaluate(numbers)
            for i, source in self._sources:
                cells[i] = source(numbers)
                if cells[i] is None:
                    return None
        return CallInputs(cells, things, numbers)

    def culprit(self, function: Callable[..., Any], leaves: list[Any]) -> str | None:
        """The name of what has changed since the trace."""
        roots = self._roots(function, leaves)
        return self._guards.culprit(roots) if self._guards.follow(roots) is None else None

    def overlaps(self, cells: list[Tensor]) -> frozenset[int]:
        """The positions of the arguments that share a base, where inputs overlap in it and one is written to."""
        if not self._written:
            return frozenset()
        bases = [id(cell if cell._base is None else cell._base) for cell in cells]
        if len(set(bases)) == len(bases):
            return frozenset()
        families: dict[int, list[Geometry]] = {bases[i]: [] for i in self._written}
        for cell, base in zip(cells, bases, strict=True):
            if base in families:
                families[base].append(views.geometry_of(cell))
        contested = {base for base, parts in families.items() if len(parts) > 1 and overlap(parts)}
        found = {at for at, base in zip(self._arguments, bases, strict=False) if base in contested}
        return frozenset(found | {CAPTURED for i in self._inexact if bases[i] in contested})

    def without_aliases(self, binding: CallInputs, tree: Any) -> Any:
        """Other arguments, if the function edits containers and also reaches one of theirs, which it got a copy of."""
        if not (self.assigns or CONTAINERS in self._needs):
            return None
        counts = collections.Counter(map(id, _containers(tree)))
        aliased = {key for key, count in counts.items() if count > 1} | (counts.keys() & map(id, binding.things))
        if not aliased:
            return None

        def wrapped(argument: Any) -> Any:
            return argument if aliased.isdisjoint(map(id, _containers(argument))) else ByReference(argument)

        return tuple(map(wrapped, tree[0])), {name: wrapped(each) for name, each in tree[1].items()}

    def run(self, binding: CallInputs, tree: Any, leaves: list[Any]) -> Any:
        cells, things, numbers = binding
        for i in self._parameters:
            as_parameter(leaves[i])
        if self._written:
            written = [cells[i] for i in self._written]
            outputs = call_with_locks(map(views.locked, written), self._execute_and_write, cells, written)
        else:
            outputs = self._execute(cells)
        if not self._aliases.is_plain:
            outputs = self._aliases.results(cells, outputs)
        if not self._recipe.steps and self._recipe.result[0] == OUTPUTS:
            return outputs[0]
        if self.assigns and (journal := JOURNAL.get()):  # the edits go past the modules' own hooks
            for module in filter(lambda thing: issubclass(type(thing), StatefulNode), things):
                journal.note(module)
        containers = _containers(tree) if CONTAINERS in self._needs else []
        return self._recipe.follow(things, containers, numbers, outputs)

    def _execute_and_write(self, cells: list[Tensor], written: list[Tensor]) -> list[Tensor]:
        for i in self._random_states:  # another thread may have drawn since `bind`
            cells[i]._value.trust()
        outputs = self._execute(cells)
        views.replace_all(written, outputs[self._aliases.count :])
        return outputs

    def _execute(self, cells: list[Tensor]) -> list[Tensor]:
        """A cell that is about to get another Value does not count as an owner, so its memory may be overwritten."""
        values: list[Any] = [cell._value for cell in cells]
        if None in [value.on_device for value in values]:
            values = [cell._current() for cell in cells]
            if any(type(value) is not Concrete for value in values):
                return Call(self.graph)(cells)
            for value in values:
                if value.on_device is None and value.dtype in value.backend.dtypes:
                    value.upload()
        executable = executable_for(self.graph)
        if executable.whole and not self._written:
            return executable.whole(values)
        xs = [Tensor(value.alias()) for value in values]
        lent = [storage for i in self._written if (storage := views.give_up(cells[i], values[i]))]
        values.clear()
        return call_with_one_owner_less(lent, executable, xs)


def _guard_bases(links: Sources, tracer: Trace) -> set[int]:
    """The positions of the views that the trace may have read through their bases, and those of the bases."""
    for view in tracer.views.values():
        links.position_of(view)
    exact = set()
    for at in list(links.tensors):
        if (base := links.things[at]._base) is not None and id(base) in tracer.captures:
            exact |= {at, links.pin(links.add(at, getattr, "_base"))}
    return exact


def _with_leaves(tree: Any, leaves: Iterator[Any]) -> Any:
    """A copy of the arguments' containers, with other leaves."""
    if tree is None:
        return None
    if is_passed_by_reference(tree) or (branches := children(tree)) is None:
        return next(leaves)
    return with_children(tree, [_with_leaves(each, leaves) for each in branches.values()])


def _nodes(tree: Any) -> Iterator[Any]:
    """The tuples, lists, dicts and sparse tensors among the arguments, inner ones first."""
    if not is_passed_by_reference(tree) and (branches := children(tree)) is not None:
        for branch in branches.values():
            yield from _nodes(branch)
        yield tree


def _containers(tree: Any) -> list[Any]:
    """Those that can be edited."""
    return [node for node in _nodes(tree) if not isinstance(node, tuple)]


def _mutable_part(container: Any) -> Any:
    return vars(container) if isinstance(container, PyTreeNode) else container


def _edits(container: Any, before: Any) -> Iterator[Edit]:
    for function, arguments in edits(inside := _mutable_part(container), before, contents(inside)):
        yield Edit(lambda holder, *given, edit=function: edit(_mutable_part(holder), *given), arguments)
