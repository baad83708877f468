"""The arguments of a differentiated function: which leaves get a gradient, and how the traced tensors reach it."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.ops._shared.views import base_of
from tensorweft.transforms.modules.copies import TreeCopy, abstract_tensor, modules_in, uncopied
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
    """Where a leaf is: in `attribute` of the module `owner`, which is inside the module `outermost` or is it.

    Both modules are None for a leaf that is in no module.
    """

    leaf: Any
    outermost: StatefulNode | None = None
    owner: StatefulNode | None = None
    attribute: str = ""

    @property
    def is_buffer(self) -> bool:
        return self.owner is not None and self.attribute in self.owner._buffers


def leaf_locations(tree: Any) -> list[LeafLocation]:
    """The location of each leaf of `tree`, in order."""
    found: list[LeafLocation] = []
    _visit(tree, None, None, "", found)
    return found


def _visit(
    tree: Any, outermost: StatefulNode | None, owner: StatefulNode | None, attribute: str, found: list[LeafLocation]
) -> None:
    if type(tree) is Tensor or (subtrees := children(tree)) is None:
        found += [] if tree is None else [LeafLocation(tree, outermost, owner, attribute)]
    elif isinstance(tree, StatefulNode):
        for key, subtree in subtrees.items():
            _visit(subtree, tree if outermost is None else outermost, tree, key, found)
    else:
        for subtree in subtrees.values():
            _visit(subtree, outermost, owner, attribute, found)


class Arguments:
    """The differentiated arguments of one call.

    A module is passed to the function as it is, with its parameters lent (see `modules.lending`), so that they get
    their gradients however the function reaches them. Any other leaf is replaced with a new, traced tensor.
    """

    def __init__(self, primals: Any) -> None:
        self._primals = primals
        self.composites: list[CompositeTensor] = []
        self._locations: list[LeafLocation] = []
        self._copy: TreeCopy | None = None
        self._lending: Lending | None = None
        if holds_nodes(primals):
            check_registered(primals)
            abstract = self._read(primals)
            self._flags = differentiable_mask(abstract)
        else:
            abstract, self.leaves = tree_map(lambda _: ..., primals), leaves(primals)
            self._flags = [True] * len(self.leaves)
        self._firsts = list(range(len(self.leaves)))
        """For each leaf, the position of the leaf that it is tied to, or else its own."""
        if self._locations and len(set(map(id, self.leaves))) < len(self.leaves):
            self._tie(tied_leaves(abstract))
        self._positions = [i for i, flag in enumerate(self._flags) if flag and self._firsts[i] == i]
        self.differentiated = [self.leaves[i] for i in self._positions]
        """The leaves that get gradients. A tied weight is listed once."""
        self.gradients = GradientBuilder(abstract, self._flags, self._firsts, self.composites)

    def _read(self, primals: Any) -> Any:
        """Find the leaves, and return a copy of the pytree whose tensors hold no data.

        All later traversals use that copy, since another thread that calls the model may add attributes meanwhile.
        """
        abstracts: dict[int, Any] = {}
        real: dict[int, Any] = {}

        def abstract_leaf(leaf: Any) -> Any:
            if id(leaf) not in abstracts:
                abstracts[id(leaf)] = made = abstract_tensor(leaf) if isinstance(leaf, Tensor) else object()
                real[id(made)] = leaf
            return abstracts[id(leaf)]

        self._copy = copy = TreeCopy(primals, abstract_leaf)
        self._locations = [
            LeafLocation(real.get(id(leaf), leaf), copy.original(outermost), copy.original(owner), attribute)
            for leaf, outermost, owner, attribute in leaf_locations(copy.tree)
        ]
        self.leaves = [location.leaf for location in self._locations]
        self.composites = composites(primals) if copy.has_composites else []
        return copy.tree

    def _tie(self, repeats: dict[int, int]) -> None:
        """Give each tied weight one gradient, or none if any of its names is frozen.

        A buffer that holds a parameter does not count as one of its names.
        """
        groups: dict[int, list[int]] = {}
        for repeat, first in repeats.items():
            groups.setdefault(first, [first]).append(repeat)
        for group in groups.values():
            names = [i for i in group if not self._locations[i].is_buffer] or group
            flag = all(self._flags[i] for i in names)
            for i in group:
                self._firsts[i], self._flags[i] = names[0], flag and i in names

    def call(self, function: Callable[[Any, Any], T], xs: list[Tensor], others: Sequence[Any]) -> T:
        """Call ``function(primals, others)``, with the traced tensors `xs` in place of the differentiated leaves.

        The tensors in `others` are constants, even those that are also among the primals.
        """
        lending = Lending(value.interpreter if xs and isinstance(value := xs[0]._value, Traced) else None)
        if self._copy is None:
            return lending.run((), lambda: function(with_leaves(self._primals, xs), others))

        traced = dict(zip(self._positions, xs, strict=True))
        given = [traced.get(first, leaf) for first, leaf in zip(self._firsts, self.leaves, strict=True)]
        held = [(self._locations[i], x) for i, x in traced.items() if self._locations[i].outermost is not None]
        pairs = {
            id(location.leaf): (location.leaf, x) for location, x in reversed(held) if type(location.leaf) is Tensor
        }
        # A lent tensor has only one substitute. So modules that share a parameter, which needs a separate gradient in
        # each, have to be copied.
        shared: set[int] = set()
        if len(pairs) < len(held):
            counts = Counter(id(location.leaf) for location, _ in held)
            shared = {
                id(location.outermost)
                for location, _ in held
                if counts[key := id(location.leaf)] > 1 or key not in pairs
            }
        copies = [_as_constant(other, pairs) for other in others]
        rest = [copy.watch() if copy else other for copy, other in zip(copies, others, strict=True)]
        if shared:
            copies.append(copy := TreeCopy(self._primals, given, uncopied(modules_in(self._primals), shared)))
            primals = copy.watch()
        elif isinstance(self._primals, StatefulNode):
            primals = self._primals
        else:
            abstract = self._copy.tree
            primals = TreeCopy(
                abstract, given, {id(clone): self._copy.original(clone) for clone in modules_in(abstract)}
            ).tree
        result = lending.run(pairs.values(), functools.partial(function, primals, rest))
        for copy in filter(None, copies):
            copy.write_back()
        self._lending = lending if lending.read_by_others else None
        if lending.changes or any(module._late for module in self._copy.modules):
            self._drop_state(lending)
        return result

    def check_unused(self, function: Callable[..., Any], name: str) -> None:
        """Call it if the result depends on no argument. It raises for this mistake, whose gradient would be zero:

        grad(lambda weight: model(x).sum())(model.weight)   # reads the model's weight, not the argument
        """
        bare = [
            location.leaf
            for location in leaf_locations(self._primals)
            if location.outermost is None and type(location.leaf) is Tensor
        ]
        holders = ParentIndex() if bare else None
        if holders and (held := {id(x) for x in bare if any(isinstance(m, StatefulNode) for m in holders.direct(x))}):
            from tensorweft.transforms.guards.reachable import ReachableState  # large, and rarely needed here

            for x in ReachableState(function).tensors():
                if id(x) in held:
                    message = (
                        f"the result does not depend on the argument, whose tensor (shape {x.shape}) the function "
                        "reaches through its module, where it is a constant. Differentiate in the module itself."
                    )
                    raise invalid(ValueError, message, name)

    def check_threads(self, results: list[Tensor], name: str) -> None:
        """Call it after `call`. It raises if a worker thread, to which the parameters are constants, affected
        `results`.
        """
        if (lending := self._lending) is None:
            return
        missed, taint = lending.read_by_others, lending.taint
        # A trace captures a worker's result like any other tensor, which loses the mark. So there any taint counts.
        if not (taint and (lending.trace or any(taint.is_on(y._value) for y in results))):
            missed = missed - lending.read
        for leaf, _, owner, attribute in self._locations:
            if id(leaf) in missed:
                message = (
                    f"another thread used {type(owner).__name__}.{attribute} while the function waited, and there it "
                    "is a constant. Call the layer in this thread, or through contextvars.copy_context().run; or "
                    "freeze it, if it needs no gradient."
                )
                raise invalid(RuntimeError, message, name)

    def _drop_state(self, lending: Lending) -> None:
        """Drop the gradients of leaves that turned out to be state: new buffers, and what `forward` assigns unread."""
        replaced = {id(x) for change in lending.changes for x in lending.journal.tensors(change.before)}
        for n, i in enumerate(self._positions):
            leaf, _, owner, attribute = location = self._locations[i]
            if owner is not None:
                is_assigned = id(leaf) in replaced or attribute in owner._late
                if location.is_buffer or (is_assigned and id(leaf) not in lending.read):
                    self.gradients.dropped.add(n)


def _as_constant(argument: Any, lent: dict[int, Any]) -> TreeCopy | None:
    """A copy of `argument` with snapshots in place of the lent tensors and their views, or None if it has none."""

    def is_lent(leaf: Any) -> bool:
        return isinstance(leaf, Tensor) and (id(leaf) in lent or id(base_of(leaf)) in lent)

    if argument is None or not any(map(is_lent, leaves(argument))):
        return None
    found = leaf_locations(argument)
    affected = {id(location.outermost) for location in found if is_lent(location.leaf)}
    given = [location.leaf._snapshot() if is_lent(location.leaf) else location.leaf for location in found]
    return TreeCopy(argument, given, uncopied(modules_in(argument), affected))


class GradientBuilder:
    """Builds a pytree like the arguments from a flat list of derivatives. It keeps none of the arguments alive."""

    def __init__(self, abstract: Any, flags: list[bool], firsts: list[int], likes: list[CompositeTensor]) -> None:
        self._abstract, self._likes, self.is_bare = abstract, likes, abstract is ...
        self._is_first = [flag and firsts[i] == i for i, flag in enumerate(flags)]
        counts = list(itertools.accumulate(self._is_first))
        self._sources = [counts[firsts[i]] - 1 if flag else None for i, flag in enumerate(flags)]
        """For each leaf, the position of its derivative in the flat list, or None if it has none."""
        self.dropped: set[int] = set()
        if self._is_first != flags:
            self._list_once()

    def _list_once(self) -> None:
        """Leave the extra names of a tied weight out of the gradient's `state_dict`.

        The gradient appears under each name, but a sum over `state_dict`, such as a norm, must count it once.
        """
        found = zip(leaf_locations(self._abstract), self._sources, self._is_first, strict=True)
        named = [(location, is_first) for location, source, is_first in found if source is not None]
        listed = {(id(location.owner), location.attribute) for location, is_first in named if is_first}
        for (_, _, owner, attribute), _ in named:
            if owner is not None and (id(owner), attribute) not in listed:
                vars(owner)["_unsaved"] = owner._unsaved | {attribute}

    def with_sparse_zeros(self, derivatives: Sequence[Any]) -> list[Any]:
        """`derivatives`, with empty `IndexedSlices` in place of None for each table that has ``sparse=True``."""
        found = list(derivatives)
        for (leaf, _, owner, _), n in zip(leaf_locations(self._abstract), self._sources, strict=True):
            if owner is not None and n is not None and found[n] is None:
                found[n] = owner._sparse_zeros(leaf)
        return found

    def pattern(self, differentiated: Iterable[Any]) -> Any:
        """The arguments' pytree with `differentiated` in place of the differentiated leaves, and None for the rest."""
        remaining = iter(differentiated)
        return with_leaves(self._abstract, (next(remaining) if flag else None for flag in self._is_first))

    def tree(self, derivatives: Sequence[Any]) -> Any:
        found = [None if n is None or n in self.dropped else derivatives[n] for n in self._sources]
        if not self._likes:
            return with_leaves(self._abstract, found)
        flags = [n is not None for n in self._sources]
        marks = with_leaves(self._abstract, (... if flag else None for flag in flags))
        return with_derivatives(marks, self._likes, itertools.compress(found, flags))
