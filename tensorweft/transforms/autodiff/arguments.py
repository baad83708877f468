"""The arguments of a function that is differentiated: which leaves have a gradient, and how it is given them."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorweft.engine.backends.value import Value
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.ops._shared.views import base_of
from tensorweft.transforms.guards.reachable import ReachableState
from tensorweft.transforms.modules.copies import TreeCopy, modules_in, uncopied
from tensorweft.transforms.modules.journal import StatefulNode
from tensorweft.transforms.modules.lending import Lending
from tensorweft.transforms.modules.parents import ParentIndex
from tensorweft.transforms.modules.unregistered import check_registered
from tensorweft.transforms.pytree.nodes import CompositeTensor
from tensorweft.transforms.pytree.tree import (
    children,
    composites,
    differentiable_mask,
    holds_nodes,
    leaves,
    tied_leaves,
    tree_map,
    with_derivatives,
    with_leaves,
)

T = TypeVar("T")


class LeafLocation(NamedTuple):
    """Where a leaf lies: in an attribute of `owner`, which is within `outermost`. Both are None outside modules."""

    leaf: Any
    outermost: StatefulNode | None = None
    owner: StatefulNode | None = None
    attribute: str = ""

    @property
    def is_buffer(self) -> bool:
        return self.owner is not None and self.attribute in self.owner._buffers


def leaf_locations(tree: Any) -> list[LeafLocation]:
    """One for each leaf."""
    found: list[LeafLocation] = []
    _visit(tree, None, None, "", found)
    return found


def _visit(
    tree: Any, outermost: StatefulNode | None, owner: StatefulNode | None, attribute: str, found: list[LeafLocation]
) -> None:
    if type(tree) is Tensor or (branches := children(tree)) is None:
        found += [] if tree is None else [LeafLocation(tree, outermost, owner, attribute)]
    elif isinstance(tree, StatefulNode):
        for key, branch in branches.items():
            _visit(branch, tree if outermost is None else outermost, tree, key, found)
    else:
        for branch in branches.values():
            _visit(branch, outermost, owner, attribute, found)


class Arguments:
    """A tensor in a module is lent, so that every way to it has its gradient. Any other is passed in a new cell."""

    def __init__(self, primals: Any) -> None:
        self._primals = primals
        self.composites: list[CompositeTensor] = []
        self._places: list[LeafLocation] = []
        self._copy: TreeCopy | None = None
        self._lending: Lending | None = None
        if holds_nodes(primals):
            check_registered(primals)
            form = self._read(primals)
            self._flags = differentiable_mask(form)
        else:
            form, self.leaves = tree_map(lambda _: ..., primals), leaves(primals)
            self._flags = [True] * len(self.leaves)
        self._firsts = list(range(len(self.leaves)))
        """For each leaf, the position of the one that it is tied to."""
        if self._places and len(set(map(id, self.leaves))) < len(self.leaves):
            self._tie(tied_leaves(form))
        self._positions = [i for i, flag in enumerate(self._flags) if flag and self._firsts[i] == i]
        self.chosen = [self.leaves[i] for i in self._positions]
        """The leaves that have gradients of their own."""
        self.gradients = GradientBuilder(form, self._flags, self._firsts, self.composites)

    def _read(self, primals: Any) -> Any:
        """A copy with no elements, for all later walks: another thread's call of the model may add to it meanwhile."""
        looks: dict[int, Any] = {}
        real: dict[int, Any] = {}

        def look(leaf: Any) -> Any:
            if id(leaf) not in looks:
                looks[id(leaf)] = made = Tensor(Value(leaf._value)) if isinstance(leaf, Tensor) else object()
                real[id(made)] = leaf
            return looks[id(leaf)]

        self._copy = copy = TreeCopy(primals, look)
        self._places = [
            LeafLocation(real.get(id(leaf), leaf), copy.original(outermost), copy.original(owner), attribute)
            for leaf, outermost, owner, attribute in leaf_locations(copy.tree)
        ]
        self.leaves = [place.leaf for place in self._places]
        self.composites = composites(primals) if copy.has_composites else []
        return copy.tree

    def _tie(self, repeats: dict[int, int]) -> None:
        """A frozen name freezes a tied weight. A buffer that holds a parameter is no name of it."""
        groups: dict[int, list[int]] = {}
        for repeat, first in repeats.items():
            groups.setdefault(first, [first]).append(repeat)
        for group in groups.values():
            names = [i for i in group if not self._places[i].is_buffer] or group
            flag = all(self._flags[i] for i in names)
            for i in group:
                self._firsts[i], self._flags[i] = names[0], flag and i in names

    def call(self, function: Callable[[Any, Any], T], xs: list[Tensor], others: Sequence[Any]) -> T:
        """``function(primals, others)``, with `xs` for the chosen leaves. What `others` hold is constant."""
        lending = Lending(value.interpreter if xs and isinstance(value := xs[0]._value, Traced) else None)
        if self._copy is None:
            return lending.run((), lambda: function(with_leaves(self._primals, xs), others))

        stand_ins = dict(zip(self._positions, xs, strict=True))
        given = [stand_ins.get(first, leaf) for first, leaf in zip(self._firsts, self.leaves, strict=True)]
        held = [(self._places[i], x) for i, x in stand_ins.items() if self._places[i].outermost is not None]
        pairs = {id(place.leaf): (place.leaf, x) for place, x in reversed(held) if type(place.leaf) is Tensor}
        # A cell has one stand-in. So modules that share a parameter, which has a gradient in each, are copied.
        shared: set[int] = set()
        if len(pairs) < len(held):
            counts = Counter(id(place.leaf) for place, _ in held)
            shared = {id(place.outermost) for place, _ in held if counts[key := id(place.leaf)] > 1 or key not in pairs}
        copies = [_as_constant(other, pairs) for other in others]
        rest = [copy.watched() if copy else other for copy, other in zip(copies, others, strict=True)]
        if shared:
            copies.append(copy := TreeCopy(self._primals, given, uncopied(modules_in(self._primals), shared)))
            primals = copy.watched()
        elif isinstance(self._primals, StatefulNode):
            primals = self._primals
        else:
            form = self._copy.tree
            primals = TreeCopy(form, given, {id(twin): self._copy.original(twin) for twin in modules_in(form)}).tree
        result = lending.run(pairs.values(), functools.partial(function, primals, rest))
        for copy in filter(None, copies):
            copy.put_back()
        self._lending = lending if lending.read_by_others else None
        if lending.changes or any(module._late for module in self._copy.modules):
            self._drop_state(lending)
        return result

    def check_unused(self, function: Callable[..., Any], name: str) -> None:
        """For a result that depends on no argument: raise if the function went to their module for the same tensors."""
        bare = [
            place.leaf
            for place in leaf_locations(self._primals)
            if place.outermost is None and type(place.leaf) is Tensor
        ]
        holders = ParentIndex() if bare else None
        if holders and (held := {id(x) for x in bare if any(isinstance(m, StatefulNode) for m in holders.direct(x))}):
            for x in ReachableState(function).tensors():
                if id(x) in held:
                    message = (
                        f"the result does not depend on the argument, whose tensor (shape {x.shape}) the function "
                        "reaches through its module, where it is a constant. Differentiate in the module itself."
                    )
                    raise invalid(ValueError, message, name)

    def check_threads(self, results: list[Tensor], name: str) -> None:
        """After `call`: raise if a worker thread, where the parameters are constants, had a share in the results."""
        if (lending := self._lending) is None:
            return
        missed, taint = lending.read_by_others, lending.taint
        # A trace takes a worker's result for a captured tensor, so the marks do not get through it.
        if not (taint and (lending.trace or any(taint.is_on(y._value) for y in results))):
            missed = missed - lending.read
        for leaf, _, owner, attribute in self._places:
            if id(leaf) in missed:
                message = (
                    f"another thread used {type(owner).__name__}.{attribute} while the function waited, and there it "
                    "is a constant. Call the layer in this thread, or through contextvars.copy_context().run; or "
                    "freeze it, if it needs no gradient."
                )
                raise invalid(RuntimeError, message, name)

    def _drop_state(self, lending: Lending) -> None:
        """No gradient for what has become a buffer, or what `forward` assigns and never reads."""
        replaced = {id(x) for change in lending.changes for x in lending.journal.cells(change.before)}
        for n, i in enumerate(self._positions):
            leaf, _, owner, attribute = place = self._places[i]
            if owner is not None:
                is_assigned = id(leaf) in replaced or attribute in owner._late
                if place.is_buffer or (is_assigned and id(leaf) not in lending.read):
                    self.gradients.dropped.add(n)


def _as_constant(argument: Any, lent: dict[int, Any]) -> TreeCopy | None:
    """A copy with snapshots for the lent cells, if there are any in it."""

    def is_lent(leaf: Any) -> bool:
        return isinstance(leaf, Tensor) and (id(leaf) in lent or id(base_of(leaf)) in lent)

    if argument is None or not any(map(is_lent, leaves(argument))):
        return None
    found = leaf_locations(argument)
    affected = {id(place.outermost) for place in found if is_lent(place.leaf)}
    given = [place.leaf._snapshot() if is_lent(place.leaf) else place.leaf for place in found]
    return TreeCopy(argument, given, uncopied(modules_in(argument), affected))


class GradientBuilder:
    """Makes trees like the arguments from the derivatives in the chosen leaves. It holds none of the arguments."""

    def __init__(self, form: Any, flags: list[bool], firsts: list[int], likes: list[CompositeTensor]) -> None:
        self._form, self._likes, self.is_bare = form, likes, form is ...
        self._is_first = [flag and firsts[i] == i for i, flag in enumerate(flags)]
        counts = list(itertools.accumulate(self._is_first))
        self._sources = [counts[firsts[i]] - 1 if flag else None for i, flag in enumerate(flags)]
        """For each leaf, the position of its derivative."""
        self.dropped: set[int] = set()
        if self._is_first != flags:
            self._list_once()

    def _list_once(self) -> None:
        """A tied weight's gradient is under each of its names, but a sum over `state_dict` must count it once."""
        found = zip(leaf_locations(self._form), self._sources, self._is_first, strict=True)
        named = [(place, is_first) for place, source, is_first in found if source is not None]
        listed = {(id(place.owner), place.attribute) for place, is_first in named if is_first}
        for (_, _, owner, attribute), _ in named:
            if owner is not None and (id(owner), attribute) not in listed:
                vars(owner)["_unsaved"] = owner._unsaved | {attribute}

    def sparse_tables(self) -> set[int | None]:
        """Their positions among the derivatives."""
        found = zip(leaf_locations(self._form), self._sources, strict=True)
        return {n for (leaf, _, owner, _), n in found if owner is not None and owner._is_sparse_table(leaf)}

    def pattern(self, chosen: Iterable[Any]) -> Any:
        """The tree with these in the places of the chosen leaves, and None in the others."""
        remaining = iter(chosen)
        return with_leaves(self._form, (next(remaining) if flag else None for flag in self._is_first))

    def tree(self, derivatives: Sequence[Any]) -> Any:
        found = [None if n is None or n in self.dropped else derivatives[n] for n in self._sources]
        if not self._likes:
            return with_leaves(self._form, found)
        flags = [n is not None for n in self._sources]
        marks = with_leaves(self._form, (... if flag else None for flag in flags))
        return with_derivatives(marks, self._likes, itertools.compress(found, flags))
