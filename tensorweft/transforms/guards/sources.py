"""The ways from a function to the things that it can reach, and guards that walk them again on each call.

Guards compare structure: types, constants, the shapes of tensors, and which things are the same object. So they keep
nothing alive, and a trace serves any model that is built like the one it saw, with that model's own tensors.
"""

import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.views import strides_of
from tensorweft.transforms.guards.libraries import Libraries, is_constant

Getter = Callable[[Any, Any], Any]

_TENSOR_TYPE = operator.attrgetter("_value.shape", "_value.dtype", "_value.backend")
_VIEW_STATE = operator.attrgetter("_geometry", "_base.__class__")


def applied(thing: Any, function: Callable[[Any], Any]) -> Any:
    return function(thing)


def called(_: None, function: Callable[[], Any]) -> Any:
    return function()


def given(_: None, thing: Any) -> Any:
    return thing


class Source(NamedTuple):
    """``get(thing, key)``, for the thing at the position `parent`."""

    parent: int
    get: Getter
    key: Any
    label: str
    """How a user writes this step. One that starts with neither a dot nor a bracket is a variable."""


class Sources:
    """Things by position: None, then the roots, then what each link gives."""

    def __init__(self, roots: Sequence[Any], names: Sequence[str]) -> None:
        self.libraries = Libraries()
        self.things: list[Any] = [None, *roots]
        self.links = [Source(0, given, None, label) for label in ("", *names)]
        self.positions: dict[int, int] = {}
        """The first of each pinned thing that is no constant, by its id."""
        self.tensors: list[int] = []
        self.typed: set[int] = set()
        self.constants: set[int] = set()
        self.repeats: dict[int, int] = {}
        self.identities: dict[int, Callable[[], Any]] = {}
        self.root_count = len(self.things)
        self._known: dict[tuple[int, Getter, Any], int] = {}

    def add(self, parent: int, get: Getter, key: Any, label: str = "") -> int:
        signature = parent, get, id(key) if get in (given, called) else key
        if signature not in self._known:
            self.things.append(get(self.things[parent], key))
            self._known[signature] = len(self.links)
            self.links.append(Source(parent, get, key, label))
        return self._known[signature]

    def is_constant(self, thing: Any) -> bool:
        return is_constant(thing, self.libraries)

    def pin(self, position: int) -> int:
        """Guard a thing's type, and its value or else its place among the things. It gives its first position."""
        thing = self.things[position]
        self.typed.add(position)
        if self.is_constant(thing):
            self.constants.add(position)
            if isinstance(thing, complex | np.complexfloating) or (
                isinstance(thing, float | np.floating) and not thing
            ):
                self.pin_value(position, applied, repr)  # 0.0 == -0.0
            return position
        if id(thing) not in self.positions and issubclass(type(thing), Tensor):
            self.tensors.append(position)
        if (first := self.positions.setdefault(id(thing), position)) != position:
            self.repeats[position] = first
        return first

    def pin_value(self, parent: int, get: Getter, key: Any) -> None:
        """Guard a fact about a thing, such as its keys."""
        self.constants.add(self.add(parent, get, key))

    def pin_identity(self, position: int) -> None:
        """For a thing that has more to it than links can reach."""
        thing = self.things[position]
        self.identities[position] = weakref.ref(thing) if type(thing).__weakrefoffset__ else lambda: thing

    def position_of(self, thing: Any) -> int:
        """One that no link leads to is held weakly."""
        if id(thing) in self.positions:
            return self.positions[id(thing)]
        return self.pin(self.add(0, called, weakref.ref(thing), "a captured tensor"))


def name_of(links: Sequence[Source], position: int) -> str:
    name = ""
    while position and name[:1] in ".[":
        position, name = links[position].parent, links[position].label + name
    return name


def _picker(positions: Iterable[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    """It always gives a tuple, and position 0 holds None."""
    return operator.itemgetter(*positions, 0, 0)


class Guards:
    """The pinned links as tables, which each call runs through in C."""

    def __init__(self, links: Sources, exact: Collection[int]) -> None:
        """The tensors at the positions `exact` must lie where they did in their bases. The others are only read."""
        things, self._links = links.things, links.links
        self._parents, self._gets, self._keys, _ = map(tuple, zip(*links.links[links.root_count :] or [_END]))  # noqa: B905
        self._typed, self._constants = sorted(links.typed), sorted(links.constants)
        self._tensors, self._exact = links.tensors, exact
        self._distinct, self._repeats, self._identities = (
            list(links.positions.values()),
            links.repeats,
            links.identities,
        )
        self._pick_typed, self._pick_constants = _picker(self._typed), _picker(self._constants)
        self._pick_distinct = _picker(self._distinct)
        self._types, self._values = list(map(type, self._pick_typed(things))), self._pick_constants(things)
        tensors = [things[position] for position in self._tensors]
        self._kinds, self._places = list(map(_TENSOR_TYPE, tensors)), list(map(_VIEW_STATE, tensors))
        self._strides = [strides_of(x, exact=False) for x in tensors]

    def follow(self, roots: list[Any]) -> list[Any] | None:
        """The things as they are now, or None if a guard fails."""
        things = [None, *roots]
        at = things.__getitem__
        try:
            things.extend(map(operator.call, self._gets, map(at, self._parents), self._keys))
        except Exception:
            return None
        if list(map(type, self._pick_typed(things))) != self._types or self._pick_constants(things) != self._values:
            return None
        if len(set(map(id, self._pick_distinct(things)))) != len(self._distinct) + 1:
            return None
        if self._repeats and not all(map(operator.is_, map(at, self._repeats), map(at, self._repeats.values()))):
            return None
        if self._identities:
            originals = map(operator.call, self._identities.values())
            if not all(map(operator.is_, map(at, self._identities), originals)):
                return None
        if self._tensors:
            tensors = list(map(at, self._tensors))
            if list(map(_TENSOR_TYPE, tensors)) != self._kinds:
                return None
            if list(map(_VIEW_STATE, tensors)) != self._places and self._moved(things):
                return None
        return things

    def _moved(self, things: list[Any]) -> list[int]:
        return [
            at
            for at, place, strides in zip(self._tensors, self._places, self._strides, strict=True)
            if _VIEW_STATE(things[at]) != place
            and (at in self._exact or strides_of(things[at], exact=False) != strides)
        ]

    def culprit(self, roots: list[Any]) -> str:
        """The name of a thing that fails its guard."""
        things = [None, *roots]
        types = dict(zip(self._typed, self._types, strict=False))
        values = dict(zip(self._constants, self._values, strict=False))
        kinds = dict(zip(self._tensors, self._kinds, strict=True))
        distinct, seen = set(self._distinct), set()
        for at, (parent, get, key, _) in enumerate(self._links):
            try:
                things += [get(things[parent], key)] if at == len(things) else []
            except Exception:
                return name_of(self._links, at)
            thing = things[at]
            if (
                types.get(at, type(thing)) is not type(thing)
                or (at in values and [thing] != [values[at]])
                or (at in kinds and _TENSOR_TYPE(thing) != kinds[at])
                or (at in self._identities and thing is not self._identities[at]())
                or (at in distinct and id(thing) in seen)
            ):
                return name_of(self._links, at)
            seen.update([id(thing)] if at in distinct else [])
        others = [at for at, first in self._repeats.items() if things[at] is not things[first]] + self._moved(things)
        return name_of(self._links, others[0]) if others else "something that it reads"


_END = Source(0, given, None, "")
