"""One trace of a jitted function, and what ties its graph to the cells and containers of each call."""

import copy
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from tensorweft.engine.devices import find_backend
from tensorweft.engine.geometry import Geometry, overlap
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.unwinding import call_discounting, call_holding
from tensorweft.engine.value import Concrete
from tensorweft.ops import views
from tensorweft.ops.convert import backend_of, convert_to_tensor
from tensorweft.ops.scalars import as_parameter, is_parameter
from tensorweft.transforms.staging.aliases import Aliases, strides_of
from tensorweft.transforms.staging.call import Call
from tensorweft.transforms.staging.operands import HOST_TYPES, HostOperand, Terms
from tensorweft.transforms.staging.reach import Link, Routes, survey
from tensorweft.transforms.staging.replay import compiled
from tensorweft.transforms.staging.signature import Static
from tensorweft.transforms.staging.tracing import Trace
from tensorweft.transforms.structs import Struct, Watched
from tensorweft.transforms.tree import children, flatten, ties, unflatten, with_leaves


class Program:
    """The graph's inputs are the tensors among the arguments, then what `_sources` give.

    Its outputs are the tensors among the results, then the new values of the inputs that are written to. The leaves at
    the positions `shared` overlap with another input, so they are captured instead of passed.
    """

    def __init__(self, function: Callable[..., Any], tree: Any, leaves: list[Any], shared: frozenset[int]) -> None:
        repeats = ties(tree)
        passed = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        self._arguments = [i for i in passed if i not in shared and i not in repeats]
        self._numbers = [i for i, leaf in enumerate(leaves) if isinstance(leaf, HOST_TYPES)]
        self._statics = [i for i, leaf in enumerate(leaves) if not isinstance(leaf, (Tensor, *HOST_TYPES))]
        self._terms, tracer = Terms(), Trace("jit")
        links, reached = survey(root := self._root(function, leaves))

        def record() -> list[Tensor]:
            given = self._stand_ins(tracer, leaves, shared)
            given = [given[repeats.get(i, i)] for i in range(len(given))]
            arguments = [given[i] for i in self._arguments]
            inputs = list(map(tracer.var_of, arguments))
            args, kwargs = with_leaves(tree, given)
            containers = [(each, _contents(each)) for each in _containers((args, kwargs))]
            result = function(*args, **kwargs)

            self._watch(tracer, links, reached)
            self._find_escapes(tracer, root)
            self._changed = [i for i, (each, before) in enumerate(containers) if _contents(each) != before]
            returned = self._plan_results(result, given, [each for each, _ in containers])
            self._aliases = Aliases(tracer, returned, arguments)
            results, self._aliases.outputs = self._aliases.outputs + self._escaped, []
            self._parameters = [i for i in self._arguments if is_parameter(given[i])]
            self._result_count = len(results)
            self._written = [i for i, x in enumerate(arguments) if tracer.var_of(x) is not inputs[i]]
            self._note_strides(leaves, arguments)
            self.graph, captured, written = tracer.close(inputs, results + [arguments[i] for i in self._written])
            tracer.settle_constants(results + returned)
            self._written += [len(inputs) + i for i in written]
            self._random_states = [len(inputs) + i for i in written if id(captured[i]) in tracer.sources]
            self._sources = [tracer.sources.get(id(cell), (None, _weakly(cell)))[1] for cell in captured]
            return captured

        self.kept: list[Tensor] | None = tracer.run(record)
        """Holds the captured cells for the first call."""
        self.watched = Watched(tracer.structs.values())

    def _note_strides(self, leaves: list[Any], arguments: list[Tensor]) -> None:
        """Of the arguments whose geometry the function has used. Where it only reads, their pattern is enough."""
        exact = self._aliases.viewed.union(self._written)
        self._strides = [
            (i, n in exact, strides_of(leaves[i], n in exact))
            for n, (i, x) in enumerate(zip(self._arguments, arguments, strict=True))
            if x._family or (x._geometry and x.shape)
        ]

    def _watch(self, tracer: Trace, links: list[Link], reached: dict[int, Tensor]) -> None:
        """Note the names of the captured tensors."""
        used = tracer.captures.keys() | tracer.views.keys()
        ends = [position for position, cell in reached.items() if id(cell) in used]
        self._routes, self._named = Routes(links, ends), [weakref.ref(reached[position]) for position in ends]
        self._held = list(map(weakref.ref, tracer.views.values()))

    def _find_escapes(self, tracer: Trace, root: list[Any]) -> None:
        """A function that leaves a traced tensor under a name cannot be replayed, since it may read that next time.

        If that took the place of a captured tensor it gets its value, so that the user loses nothing.
        """
        links, reached = survey(root)
        escaped = {position: x for position, x in reached.items() if tracer.owns(x._value)}
        self._escaped = list(escaped.values()) if self._rebound(root) else []
        named = [position for position in escaped if type(links[position].key) is not int]
        self._assigns = f"the captured tensor {Routes(links, named).name(0)}" if named else None

    def _root(self, function: Callable[..., Any], leaves: list[Any]) -> list[Any]:
        return [function, *(x.value if type(x := leaves[i]) is Static else x for i in self._statics)]

    def _stand_ins(self, tracer: Trace, leaves: list[Any], shared: frozenset[int]) -> list[Any]:
        given = [leaf.value if type(leaf) is Static else leaf for leaf in leaves]
        backend = backend_of(leaves) or find_backend(None)
        for i in self._arguments:
            given[i] = views.like_view(tracer.stand_in(leaves[i]._value), leaves[i]._geometry)
        for i in self._numbers:
            place = backend if isinstance(leaves[i], np.ndarray) else find_backend(None)
            given[i] = HostOperand(tracer, self._terms, leaves[i], place)
        for i in shared:
            if (x := leaves[i])._base is not None:
                given[i] = views.view_at(x._base, x._geometry, x.dtype)
        return given

    def _plan_results(self, result: Any, given: list[Any], containers: list[Any]) -> list[Tensor]:
        """Note where each leaf comes from: from the outputs, from the arguments, or as it is."""
        positions = {id(each): i for i, each in enumerate([*given, *containers])}
        leaves, structure = flatten(result)
        contents, changes = flatten([copy.copy(_inside(containers[i])) for i in self._changed], whole=positions)
        self._returned, leaves, self._structures = len(leaves), leaves + contents, (structure, changes)
        self._leaves: list[Any] = [None] * len(leaves)
        self._computed: list[int] = []
        self._passed: list[tuple[int, int]] = []
        for i, leaf in enumerate(leaves):
            if i >= self._returned and id(leaf) in positions:
                self._passed.append((i, positions[id(leaf)]))
            elif isinstance(leaf, Tensor) or (i < self._returned and isinstance(leaf, HOST_TYPES)):
                self._computed.append(i)
            else:
                self._leaves[i] = leaf
        return [convert_to_tensor(leaves[i], "a result", "jit", backend=backend_of(given)) for i in self._computed]

    def _rebound(self, root: list[Any]) -> str | None:
        for end, (now, then) in enumerate(zip(self._routes.follow(root), self._named, strict=True)):
            if now is not then() or now is None:
                return f"the captured tensor {self._routes.name(end)}"
        return None

    def other_strides(self, leaves: list[Any]) -> Hashable:
        """Those of the arguments, if the trace depends on others: a reshape is a view for some, and else a copy."""
        for i, exact, strides in self._strides:
            if (strides or leaves[i]._geometry) and strides_of(leaves[i], exact) != strides:
                return tuple(strides_of(leaves[at], is_exact) for at, is_exact, _ in self._strides)
        return None

    def bind(self, function: Callable[..., Any], leaves: list[Any]) -> list[Tensor] | str:
        """The cell for each input of the graph, or else what has been replaced since the trace."""
        cells: list[Any] = [leaves[i] for i in self._arguments]
        if self.kept is None:
            if self._assigns:
                return self._assigns
            if self._named and (name := self._rebound(self._root(function, leaves))):
                return name
            if self._held and any(view() is None for view in self._held):
                return "a captured tensor"
        if self._sources:
            numbers = [leaves[i] for i in self._numbers]
            self._terms.evaluate(numbers)
            for source in self._sources:
                if (cell := source(numbers)) is None:
                    return "a captured tensor"
                cells.append(cell)
        return cells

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
        return frozenset(at for at, base in zip(self._arguments, bases, strict=False) if base in contested)

    def run(self, cells: list[Tensor], tree: Any, leaves: list[Any]) -> Any:
        for i in self._parameters:
            as_parameter(leaves[i])
        if self._written:
            written = [cells[i] for i in self._written]
            outputs = call_holding(map(views.locked, written), self._execute_and_write, cells, written)
        else:
            outputs = self._execute(cells)
        if self.watched.effects:
            self.watched.repeat_effects()
        if self._escaped:
            for cell, output in zip(self._escaped, outputs[self._aliases.count :], strict=False):
                views.settle(cell, output._value)
            self._escaped = []
        if not self._aliases.is_plain:
            outputs = self._aliases.results(cells, outputs)
        return self._result(outputs, tree, leaves)

    def _execute_and_write(self, cells: list[Tensor], written: list[Tensor]) -> list[Tensor]:
        for i in self._random_states:  # another thread may have drawn since `bind`
            cells[i]._value.trust()
        outputs = self._execute(cells)
        for cell, output in zip(written, outputs[self._result_count :], strict=True):
            views.replace(cell, output)
        return outputs

    def _execute(self, cells: list[Tensor]) -> list[Tensor]:
        """A cell that is about to get another Value does not count as an owner, so its memory may be overwritten."""
        values: list[Any] = [cell._value for cell in cells]
        if None in [value.direct for value in values]:
            values = [cell._current() for cell in cells]
            if any(type(value) is not Concrete for value in values):
                return Call(self.graph)(cells)
            for value in values:
                if value.direct is None and value.dtype in value.backend.dtypes:
                    value.unpark()
        executable = compiled(self.graph)
        if executable.whole and not self._written:
            return executable.whole(values)
        xs = [Tensor(value.alias()) for value in values]
        lent = [storage for i in self._written if (storage := views.give_up(cells[i], values[i]))]
        values.clear()
        return call_discounting(lent, executable, xs)

    def _result(self, outputs: list[Tensor], tree: Any, given: list[Any]) -> Any:
        if self._structures[0] == "*" and self._computed and not self._changed:
            return outputs[0]
        leaves = self._leaves.copy()
        for i, output in zip(self._computed, outputs, strict=False):
            leaves[i] = output
        result = unflatten(self._structures[0], leaves)
        if self._changed:
            containers = list(_containers(tree))
            for i, position in self._passed:
                leaf = given[position] if position < len(given) else containers[position - len(given)]
                leaves[i] = leaf.value if type(leaf) is Static else leaf
            changed = unflatten(self._structures[1], leaves[self._returned :])
            for i, contents in zip(self._changed, changed, strict=True):
                (inside := _inside(containers[i])).clear()
                (inside.update if isinstance(contents, dict) else inside.extend)(contents)
        return result


def _weakly(cell: Tensor) -> Callable[[list[Any]], Tensor | None]:
    reference = weakref.ref(cell)
    return lambda numbers: reference()


def _containers(tree: Any) -> Iterator[Any]:
    """The lists, dicts and structs in a tree, inner ones first."""
    if (branches := children(tree)) is not None:
        for branch in branches.values():
            yield from _containers(branch)
        if not isinstance(tree, tuple):
            yield tree


def _inside(container: Any) -> Any:
    return vars(container) if isinstance(container, Struct) else container


def _contents(container: Any) -> list[Any]:
    return [(key, id(x)) for key, x in (children(_inside(container)) or {}).items()]
