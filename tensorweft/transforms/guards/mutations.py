"""A traced function's Python side effects: its mutations of containers and objects, as edits to undo and replay.

Each *holder* that the function can reach (a list, a dict, a class, a closure cell or an object with slots) is
snapshotted before the trace and compared after it.
"""

import collections
import contextlib
import functools
import operator
import types
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

from tensorweft.transforms.guards.sources import Sources
from tensorweft.transforms.pytree.tree import leaves

SEQUENCES = (list, collections.deque, set)
_SLOTS = (types.MemberDescriptorType,)


class Edit(NamedTuple):
    """One mutation, which is replayed as ``function(holder, *arguments)``."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def base_class(obj: Any, *candidates: type) -> Any:
    """The first of `candidates` that `obj` is an instance of, or None.

    Callers use that class's methods, since a subclass's may have side effects, which the trace has already recorded.
    """
    return next((each for each in candidates if issubclass(type(obj), each)), None)


def slot_names(kind: type) -> list[str]:
    slotted = [vars(each) for each in kind.__mro__ if "__slots__" in vars(each)]
    return [name for members in slotted for name, each in members.items() if isinstance(each, _SLOTS)]


def contents(holder: Any) -> Any:
    """A shallow copy of what a holder holds.

    For a sequence or a set it is a list. For a dict, a class, a closure cell or an object with slots it is a dict.
    """
    if base := base_class(holder, *SEQUENCES):
        return list(base.__iter__(holder))
    if base := base_class(holder, collections.OrderedDict, dict):
        return dict(list(base.items(holder)))
    if issubclass(type(holder), type):
        return dict(vars(holder))
    found = {}
    for name in ["cell_contents"] if type(holder) is types.CellType else slot_names(type(holder)):
        with contextlib.suppress(AttributeError, ValueError):
            found[name] = object.__getattribute__(holder, name)
    return found


def edits(holder: Any, before: Any, after: Any, keys: Container[Any] | None = None) -> Iterator[Edit]:
    """Yield the edits that change the holder's `contents` from `before` to `after`. With `keys`, only for those."""
    if base := base_class(holder, *SEQUENCES):
        if len(before) != len(after) or not all(map(operator.is_, before, after)):
            yield Edit(functools.partial(_refill, base), (after,))
        return
    if base := base_class(holder, collections.OrderedDict, dict):
        put, delete = base.__setitem__, base.__delitem__
    else:
        base = type if issubclass(type(holder), type) else object
        put, delete = base.__setattr__, base.__delattr__
    yield from (Edit(delete, (key,)) for key in before if key not in after and (keys is None or key in keys))
    for key, each in after.items():
        if (key not in before or before[key] is not each) and (keys is None or key in keys):
            yield Edit(put, (key, each))
    if keys is None and issubclass(base, dict) and [key for key in before | after if key in after] != list(after):
        yield Edit(functools.partial(_reorder, base), (list(after),))


def _refill(base: Any, holder: Any, items: list[Any]) -> None:
    base.clear(holder)
    (base.update if base is set else base.extend)(holder, items)


def _reorder(base: Any, holder: Any, keys: list[Any]) -> None:
    for key in keys:
        base.__setitem__(holder, key, base.pop(holder, key))


class Mutations:
    """Snapshots the holders before a trace, and finds what changed. A holder is known by the position of its source."""

    def __init__(self, sources: Sources) -> None:
        self.stored: set[Any] = set()
        """The names and keys that the code assigns to. A change to any other must have come from another thread."""
        self.is_reflective = False
        """Whether the code may assign to any attribute, as with `setattr`."""
        self.appended_to: dict[int, Any] = {}
        """The lists and deques that the code appends to, with their contents before the trace."""
        self._sources = sources
        self._before: dict[int, tuple[int, Any]] = {}
        self._whole: set[int] = set()
        self._targets: list[tuple[int, Any, list[int]]] = []

    def watch(self, at: int, is_whole: bool) -> None:
        """Snapshot a holder. With `is_whole` any change to it counts, and not only those to the keys in `stored`."""
        if id(holder := self._sources.objects[at]) not in self._before:
            self._before[id(holder)] = at, contents(holder)
        if is_whole:
            self._whole.add(id(holder))

    def watch_appends(self, at: int) -> None:
        self.appended_to[at] = contents(self._sources.objects[at])

    def expect(self, holder: int, key: Any, sources: list[int]) -> None:
        """Note that the code assigns to ``holder[key]``, whose present value the `sources` read."""
        self._targets.append((holder, key, sources))

    def _keys(self, holder: Any) -> Container[Any] | None:
        return None if self.is_reflective or id(holder) in self._whole else self.stored

    def undo(self) -> list[tuple[int, Edit]]:
        """Restore every holder, and return the edits that the function made, each with its holder's position."""
        found, objects = [], self._sources.objects
        for at, before in self._before.values():
            after, keys = contents(holder := objects[at]), self._keys(holder)
            if made := list(edits(holder, before, after, keys)):
                found += [(at, edit) for edit in made]
                for function, arguments in list(edits(holder, after, before, keys)):
                    function(holder, *arguments)
        for at, before in self.appended_to.items():
            added = _appended(before, contents(holder := objects[at]))
            # Appending constants that nothing reads is like printing: it is neither undone nor replayed. Programs count
            # their traces that way.
            if not all(map(self._sources.is_constant, leaves(added))):
                found.append((at, Edit(type(holder).extend, (added,))))
                _refill(type(holder), holder, before)
        return found

    def guard_targets(self, made: list[tuple[int, Edit]]) -> None:
        """Guard the entries that the code assigns to, but that did not change.

        An assignment of the value that was already there cannot be seen, so it is not replayed. The trace therefore
        holds only while the entry has that value.
        """
        sources = self._sources
        changed = {
            (id(sources.objects[at]), edit.arguments[0]) for at, edit in made if type(edit.arguments[0]) is not list
        }
        for holder, key, positions in self._targets:
            if (id(sources.objects[holder]), key) not in changed:
                for at in positions:
                    if sources.is_constant(sources.objects[at]) or id(sources.objects[at]) in sources.positions:
                        sources.guard(at)


def _appended(before: list[Any], after: list[Any]) -> list[Any]:
    """The items that were appended between two snapshots. A bounded deque may have dropped its oldest items."""
    kept = min(len(before), len(after))
    while not all(map(operator.is_, before[len(before) - kept :], after)):
        kept -= 1
    return after[kept:]
