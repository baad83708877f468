"""What a function did to the containers and objects around it, as edits that can be undone and made again."""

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
    """``function(holder, *arguments)``"""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def base_class(thing: Any, *candidates: type) -> Any:
    """Its methods are used, since those of a subclass may do anything, and have already done it in the trace."""
    return next((each for each in candidates if issubclass(type(thing), each)), None)


def slot_names(kind: type) -> list[str]:
    slotted = [vars(each) for each in kind.__mro__ if "__slots__" in vars(each)]
    return [name for members in slotted for name, each in members.items() if isinstance(each, _SLOTS)]


def contents(holder: Any) -> Any:
    """A list of a sequence's items, or a dict: of a dict's items, a class's members, a cell or an object's slots."""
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
    """Those that lead from one state of its contents to another. With `keys`, only for those."""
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
    """The contents of each holder before the trace. Holders go by their positions among the links."""

    def __init__(self, links: Sources) -> None:
        self.stored: set[Any] = set()
        """The names and keys that the code assigns to. Changes to others are another thread's."""
        self.is_reflective = False
        """Whether the code may assign to any attribute."""
        self.growing: dict[int, Any] = {}
        """The lists and deques that are appended to."""
        self._links = links
        self._before: dict[int, tuple[int, Any]] = {}
        self._whole: set[int] = set()
        self._targets: list[tuple[int, Any, list[int]]] = []

    def watch(self, at: int, is_whole: bool) -> None:
        if id(holder := self._links.things[at]) not in self._before:
            self._before[id(holder)] = at, contents(holder)
        if is_whole:
            self._whole.add(id(holder))

    def watch_appends(self, at: int) -> None:
        self.growing[at] = contents(self._links.things[at])

    def expect(self, holder: int, key: Any, links: list[int]) -> None:
        """The code assigns to this entry, which the `links` read."""
        self._targets.append((holder, key, links))

    def _keys(self, holder: Any) -> Container[Any] | None:
        return None if self.is_reflective or id(holder) in self._whole else self.stored

    def undo(self) -> list[tuple[int, Edit]]:
        """Put all back as it was, and give the edits that the function made."""
        found, things = [], self._links.things
        for at, before in self._before.values():
            after, keys = contents(holder := things[at]), self._keys(holder)
            if made := list(edits(holder, before, after, keys)):
                found += [(at, edit) for edit in made]
                for function, arguments in list(edits(holder, after, before, keys)):
                    function(holder, *arguments)
        for at, before in self.growing.items():
            added = _appended(before, contents(holder := things[at]))
            # Constants that nothing reads are left, like what was printed: programs count their traces that way.
            if not all(map(self._links.is_constant, leaves(added))):
                found.append((at, Edit(type(holder).extend, (added,))))
                _refill(type(holder), holder, before)
        return found

    def guard_targets(self, made: list[tuple[int, Edit]]) -> None:
        """An assignment that left an entry as it was cannot be seen, so the trace depends on what the entry held."""
        links = self._links
        changed = {
            (id(links.things[at]), edit.arguments[0]) for at, edit in made if type(edit.arguments[0]) is not list
        }
        for holder, key, positions in self._targets:
            if (id(links.things[holder]), key) not in changed:
                for at in positions:
                    if links.is_constant(links.things[at]) or id(links.things[at]) in links.positions:
                        links.pin(at)


def _appended(before: list[Any], after: list[Any]) -> list[Any]:
    """A deque may have dropped its oldest items."""
    kept = min(len(before), len(after))
    while not all(map(operator.is_, before[len(before) - kept :], after)):
        kept -= 1
    return after[kept:]
