"""The arguments of a function that is differentiated: which leaves have a gradient, and how it is given them."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorweft.engine.errors import invalid
from tensorweft.engine.interpreter import Traced
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.views import base_of
from tensorweft.transforms.copies import Copy, modules_in
from tensorweft.transforms.journal import Stateful
from tensorweft.transforms.lending import Lending
from tensorweft.transforms.structs import Composite
from tensorweft.transforms.tree import (
    children,
    composites,
    differentiable,
    holds_structs,
    leaves,
    ties,
    with_derivatives,
    with_leaves,
)

T = TypeVar("T")


class Place(NamedTuple):
    """Where a leaf lies: in an attribute of `owner`, which is within `outermost`. Both are None outside modules."""

    leaf: Any
    outermost: Stateful | None = None
    owner: Stateful | None = None
    attribute: str = ""

    @property
    def is_buffer(self) -> bool:
        return self.owner is not None and self.attribute in self.owner._buffers


def places(tree: Any, around: Place = Place(None)) -> Iterator[Place]:  # noqa: B008
    """One for each leaf."""
    _, outermost, owner, attribute = around
    if (branches := None if type(tree) is Tensor else children(tree)) is None:
        if tree is not None:
            yield Place(tree, outermost, owner, attribute)
        return
    is_module, outermost = isinstance(tree, Stateful), tree if outermost is None else outermost
    for key, branch in branches.items():
        yield from places(branch, Place(None, outermost, tree, key) if is_module else around)


class Arguments:
    """A tensor in a module is lent, so that every way to it has its gradient. Any other is passed in a new cell."""

    def __init__(self, primals: Any) -> None:
        self._primals, self.leaves = primals, leaves(primals)
        self.composites: list[Composite] = []
        self._places: list[Place] = []
        self._firsts = list(range(len(self.leaves)))
        """For each leaf, the position of the one that it is tied to."""
        self._flags = [True] * len(self.leaves)
        if holds_structs(primals):
            self.composites, self._places = composites(primals), list(places(primals))
            self._flags = differentiable(primals)
            self._tie(ties(primals))
        self._positions = [i for i, flag in enumerate(self._flags) if flag and self._firsts[i] == i]
        self.chosen = [self.leaves[i] for i in self._positions]
        """The leaves that have gradients of their own."""
        self.gradients = Gradients(primals, self._flags, self._firsts, self.composites)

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

    def call(self, name: str, function: Callable[[Any, Any], T], xs: list[Tensor], others: Sequence[Any]) -> T:
        """``function(primals, others)``, with `xs` for the chosen leaves. What `others` hold is constant."""
        stand_ins = dict(zip(self._positions, xs, strict=True))
        given = [stand_ins.get(first, leaf) for first, leaf in zip(self._firsts, self.leaves, strict=True)]
        lending = Lending(value.interpreter if xs and isinstance(value := xs[0]._value, Traced) else None)
        if not self._places:
            return lending.run((), lambda: function(with_leaves(self._primals, given), others))

        held = [(self._places[i], x) for i, x in stand_ins.items() if self._places[i].outermost is not None]
        pairs = {id(place.leaf): (place.leaf, x) for place, x in reversed(held) if type(place.leaf) is Tensor}
        # A cell has one stand-in. So modules that share a parameter, which has a gradient in each, are copied.
        counts = Counter(id(place.leaf) for place, _ in held)
        kept = set(map(id, modules_in(self._primals)))
        kept -= {id(place.outermost) for place, _ in held if counts[key := id(place.leaf)] > 1 or key not in pairs}
        primals, constants = Copy(self._primals, given, kept), [_as_constant(other, pairs) for other in others]
        rest = [copy.watched() if copy else other for copy, other in zip(constants, others, strict=True)]
        result = lending.run(pairs.values(), functools.partial(function, primals.watched(), rest))
        for copy in filter(None, [primals, *constants]):
            copy.put_back()
        self._check_threads(lending, name)
        self._drop_state(lending)
        return result

    def _check_threads(self, lending: Lending, name: str) -> None:
        """A worker cannot be told from a thread that only runs the model, so neither gets the stand-ins."""
        missed = lending.read_by_others - lending.read
        for leaf, _, owner, attribute in self._places if missed else ():
            if id(leaf) in missed:
                message = (
                    f"only another thread used {type(owner).__name__}.{attribute} while the function waited, and there "
                    "it is a constant. Call the layer in this thread, or through contextvars.copy_context().run; or "
                    "freeze it, if the result does not depend on it."
                )
                raise invalid(RuntimeError, message, name)

    def _drop_state(self, lending: Lending) -> None:
        """No gradient for what has become a buffer, or what `forward` assigns and never reads."""
        replaced = {id(x) for change in lending.changes for x in lending.journal.cells(change.before)}
        for n, i in enumerate(self._positions):
            leaf, _, owner, attribute = place = self._places[i]
            if owner is not None and (lending.changes or owner._late):
                is_assigned = id(leaf) in replaced or attribute in owner._late
                if place.is_buffer or (is_assigned and id(leaf) not in lending.read):
                    self.gradients.dropped.add(n)


def _as_constant(argument: Any, lent: dict[int, Any]) -> Copy | None:
    """A copy with snapshots for the lent cells, if there are any in it."""

    def is_lent(leaf: Any) -> bool:
        return isinstance(leaf, Tensor) and (id(leaf) in lent or id(base_of(leaf)) in lent)

    found = list(places(argument))
    if not (affected := {id(place.outermost) for place in found if is_lent(place.leaf)}):
        return None
    given = [place.leaf._snapshot() if is_lent(place.leaf) else place.leaf for place in found]
    return Copy(argument, given, set(map(id, modules_in(argument))) - affected)


def _pattern(tree: Any, flags: list[bool]) -> Any:
    """A copy, so that no stored function leads back to the tensors in the tree."""
    marks = (... if flag else None for flag in flags)
    return Copy(tree, marks).tree if holds_structs(tree) else with_leaves(tree, marks)


class Gradients:
    """Makes trees like the arguments from the derivatives in the chosen leaves. It holds none of the arguments."""

    def __init__(self, primals: Any, flags: list[bool], firsts: list[int], likes: list[Composite]) -> None:
        is_first = [flag and first == i for i, (flag, first) in enumerate(zip(flags, firsts, strict=True))]
        self.pattern = _pattern(primals, is_first)
        """It has a leaf for each chosen one."""
        self.dropped: set[int] = set()
        self._likes, self._tied, self._sources = likes, self.pattern, None
        if is_first != flags:
            numbers = {i: n for n, i in enumerate(i for i, flag in enumerate(is_first) if flag)}
            self._sources = [numbers[first] for flag, first in zip(flags, firsts, strict=True) if flag]
            self._tied = _pattern(primals, flags)
            self._list_once()

    def _list_once(self) -> None:
        """A tied weight's gradient is under each of its names, but a sum over `state_dict` must count it once."""
        seen: set[int] = set()
        attributes: dict[tuple[int, str], tuple[Stateful, bool]] = {}
        for (_, _, owner, attribute), source in zip(places(self._tied), self._sources or (), strict=True):
            if owner is not None:
                repeats = attributes.get((id(owner), attribute), (owner, True))[1]
                attributes[id(owner), attribute] = owner, repeats and source in seen
            seen.add(source)
        for (_, attribute), (owner, repeats) in attributes.items():
            if repeats:
                vars(owner)["_unsaved"] = owner._unsaved | {attribute}

    def tree(self, derivatives: Sequence[Any]) -> Any:
        found = [None if n in self.dropped else each for n, each in enumerate(derivatives)]
        return with_derivatives(self._tied, self._likes, map(found.__getitem__, self._sources or range(len(found))))
