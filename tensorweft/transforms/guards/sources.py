"""Sources, which say how to reach each object that a function uses, and the guards that check those objects on each
call.

A source is one step from an earlier source, and is known by its position in a table. For a global ``config.rate``,
roughly:

    1  the function
    2  getattr(<1>, "__globals__")
    3  dict.get(<2>, "config")                    guard: its type
    4  object.__getattribute__(<3>, "__dict__")
    5  dict.get(<4>, "rate")                      guard: its type and value

Guards compare structure: types, constants, the shapes of tensors, and which sources lead to the same object. So they
keep nothing alive, and a trace serves any model that is built like the one it saw, with that model's own tensors.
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


def applied(obj: Any, function: Callable[[Any], Any]) -> Any:
    """A getter for a function of one argument."""
    return function(obj)


def called(_: None, function: Callable[[], Any]) -> Any:
    """A getter that ignores the parent and calls its key, which is a weak reference."""
    return function()


def given(_: None, obj: Any) -> Any:
    """A getter that ignores the parent and returns its key."""
    return obj


class Source(NamedTuple):
    """Gets an object as ``get(objects[parent], key)``."""

    parent: int
    get: Getter
    key: Any
    label: str
    """How a user would write this step, for messages. It is a variable unless it starts with a dot or a bracket."""


class Sources:
    """The table of sources while it is built, with the object at each and what to guard about it.

    Position 0 holds None. The roots come next, which are the function and its arguments, and then the other sources.
    """

    def __init__(self, roots: Sequence[Any], names: Sequence[str]) -> None:
        self.libraries = Libraries()
        self.objects: list[Any] = [None, *roots]
        self.entries = [Source(0, given, None, label) for label in ("", *names)]
        self.positions: dict[int, int] = {}
        """The first position of each guarded object that is not a constant, by the object's id."""
        self.tensors: list[int] = []
        """The positions whose shape, dtype and backend are guarded."""
        self.typed: set[int] = set()
        """The positions whose type is guarded."""
        self.constants: set[int] = set()
        """The positions whose value is guarded, with ``==``."""
        self.repeats: dict[int, int] = {}
        """For each position that must lead to the same object as an earlier one, that earlier position."""
        self.identities: dict[int, Callable[[], Any]] = {}
        """For each position that must lead to one particular object, a function that returns that object."""
        self.root_count = len(self.objects)
        self._known: dict[tuple[int, Getter, Any], int] = {}

    def add(self, parent: int, get: Getter, key: Any, label: str = "") -> int:
        """Add a source, unless it is there already, and return its position."""
        signature = parent, get, id(key) if get in (given, called) else key
        if signature not in self._known:
            self.objects.append(get(self.objects[parent], key))
            self._known[signature] = len(self.entries)
            self.entries.append(Source(parent, get, key, label))
        return self._known[signature]

    def is_constant(self, obj: Any) -> bool:
        return is_constant(obj, self.libraries)

    def guard(self, position: int) -> int:
        """Guard an object's type, and its value if it is a constant, or else which other sources lead to it.

        Return the first position at which the object was guarded.
        """
        obj = self.objects[position]
        self.typed.add(position)
        if self.is_constant(obj):
            self.constants.add(position)
            if isinstance(obj, complex | np.complexfloating) or (isinstance(obj, float | np.floating) and not obj):
                self.guard_value(position, applied, repr)  # 0.0 == -0.0
            return position
        if id(obj) not in self.positions and issubclass(type(obj), Tensor):
            self.tensors.append(position)
        if (first := self.positions.setdefault(id(obj), position)) != position:
            self.repeats[position] = first
        return first

    def guard_value(self, parent: int, get: Getter, key: Any) -> None:
        """Guard a value that is derived from an object, such as its keys or its length."""
        self.constants.add(self.add(parent, get, key))

    def guard_identity(self, position: int) -> None:
        """Require the very same object. It is for objects with state that sources cannot reach."""
        obj = self.objects[position]
        self.identities[position] = weakref.ref(obj) if type(obj).__weakrefoffset__ else lambda: obj

    def position_of(self, obj: Any) -> int:
        """The position of a captured tensor. If no source leads to it, it gets one that holds it weakly."""
        if id(obj) in self.positions:
            return self.positions[id(obj)]
        return self.guard(self.add(0, called, weakref.ref(obj), "a captured tensor"))


def name_of(entries: Sequence[Source], position: int) -> str:
    """How the user would write the source at `position`, such as ``config.rate``."""
    name = ""
    while position and name[:1] in ".[":
        position, name = entries[position].parent, entries[position].label + name
    return name


def _picker(positions: Iterable[int]) -> Callable[[list[Any]], tuple[Any, ...]]:
    """An `itemgetter` for `positions`. Position 0, which holds None, is added so that it returns a tuple."""
    return operator.itemgetter(*positions, 0, 0)


class Guards:
    """The finished guards of one trace. They are stored as tables, so that checking them loops in C, not in Python."""

    def __init__(self, sources: Sources, exact: Collection[int]) -> None:
        """The tensors at the positions `exact` must keep their offsets and strides in their bases.

        The others are only read, so the pattern of their strides is enough.
        """
        objects, self._entries = sources.objects, sources.entries
        self._parents, self._gets, self._keys, _ = map(tuple, zip(*sources.entries[sources.root_count :] or [_END]))  # noqa: B905
        self._typed, self._constants = sorted(sources.typed), sorted(sources.constants)
        self._tensors, self._exact = sources.tensors, exact
        self._distinct, self._repeats, self._identities = (
            list(sources.positions.values()),
            sources.repeats,
            sources.identities,
        )
        self._pick_typed, self._pick_constants = _picker(self._typed), _picker(self._constants)
        self._pick_distinct = _picker(self._distinct)
        self._types, self._values = list(map(type, self._pick_typed(objects))), self._pick_constants(objects)
        tensors = [objects[position] for position in self._tensors]
        self._tensor_types, self._view_states = list(map(_TENSOR_TYPE, tensors)), list(map(_VIEW_STATE, tensors))
        self._strides = [strides_of(x, exact=False) for x in tensors]

    def check(self, roots: list[Any]) -> list[Any] | None:
        """Evaluate every source from these roots. Return the objects, or None if a guard fails."""
        objects = [None, *roots]
        at = objects.__getitem__
        try:
            objects.extend(map(operator.call, self._gets, map(at, self._parents), self._keys))
        except Exception:
            return None
        if list(map(type, self._pick_typed(objects))) != self._types or self._pick_constants(objects) != self._values:
            return None
        if len(set(map(id, self._pick_distinct(objects)))) != len(self._distinct) + 1:
            return None
        if self._repeats and not all(map(operator.is_, map(at, self._repeats), map(at, self._repeats.values()))):
            return None
        if self._identities:
            originals = map(operator.call, self._identities.values())
            if not all(map(operator.is_, map(at, self._identities), originals)):
                return None
        if self._tensors:
            tensors = list(map(at, self._tensors))
            if list(map(_TENSOR_TYPE, tensors)) != self._tensor_types:
                return None
            if list(map(_VIEW_STATE, tensors)) != self._view_states and self._moved(objects):
                return None
        return objects

    def _moved(self, objects: list[Any]) -> list[int]:
        """The positions of the tensors whose memory layout has changed in a way that matters to the trace."""
        return [
            at
            for at, place, strides in zip(self._tensors, self._view_states, self._strides, strict=True)
            if _VIEW_STATE(objects[at]) != place
            and (at in self._exact or strides_of(objects[at], exact=False) != strides)
        ]

    def failed_guard(self, roots: list[Any]) -> str:
        """The name of an object that fails its guard. This is the slow version of `check`, for messages."""
        objects = [None, *roots]
        types = dict(zip(self._typed, self._types, strict=False))
        values = dict(zip(self._constants, self._values, strict=False))
        kinds = dict(zip(self._tensors, self._tensor_types, strict=True))
        distinct, seen = set(self._distinct), set()
        for at, (parent, get, key, _) in enumerate(self._entries):
            try:
                objects += [get(objects[parent], key)] if at == len(objects) else []
            except Exception:
                return name_of(self._entries, at)
            obj = objects[at]
            if (
                types.get(at, type(obj)) is not type(obj)
                or (at in values and [obj] != [values[at]])
                or (at in kinds and _TENSOR_TYPE(obj) != kinds[at])
                or (at in self._identities and obj is not self._identities[at]())
                or (at in distinct and id(obj) in seen)
            ):
                return name_of(self._entries, at)
            seen.update([id(obj)] if at in distinct else [])
        others = [at for at, first in self._repeats.items() if objects[at] is not objects[first]] + self._moved(objects)
        return name_of(self._entries, others[0]) if others else "something that it reads"


_END = Source(0, given, None, "")
