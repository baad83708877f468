"""What the parts of a survey share: the links so far, and a queue of what is still to be looked at."""

import collections
import operator
import os
import threading
import types
from abc import ABC, abstractmethod
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.guards import contents
from tensorweft.transforms.guards.bytecode import ANY, AccessPath, attribute
from tensorweft.transforms.guards.libraries import package_of
from tensorweft.transforms.guards.mutations import Mutations, base_class
from tensorweft.transforms.guards.sources import Getter, Sources, given
from tensorweft.transforms.guards.unguarded import UnguardedState

# With any of these in the code, no attribute can be ruled out by its name.
REFLECTIVE_NAMES = {ANY.key, "__dict__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__"}
FIELDS = attribute("__dataclass_fields__")  # the path to all the attributes of a dataclass

_REFLECTIVE_FUNCTIONS = [getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter, operator.methodcaller]
_REFLECTIVE_PACKAGES = {"attr", "copy", "inspect", "pickle", "_pickle"}


class Traversal(ABC):
    """Things go by their positions among the links. Each abstract method is a kind of task, and may add others."""

    def __init__(self, links: Sources) -> None:
        self.links = links
        self.hidden, self.mutations = UnguardedState(), Mutations(self.links)
        self.settings: list[int] = []
        """The constants in modules that no code names. They matter only if the function returns a copy of a module."""
        self.sizes: dict[int, int] = {}
        """What each call has to compare, by position, as the bytes that take as long to hash."""
        self._things, self._libraries = self.links.things, self.links.libraries
        self._pending: collections.deque[Any] = collections.deque()
        self._done: set[Any] = set()
        self._stored = self.mutations.stored
        self._computed: set[str] = set()
        """The attributes that a property or the like may give."""
        self._beyond: dict[Any, set[AccessPath]] = collections.defaultdict(set)
        """What follows each name on a path. If that is stored or computed, it starts at an unknown object."""
        self._unrooted: set[AccessPath] = set()
        """The paths from unknown objects that have just been found."""
        self._paths: dict[str, list[AccessPath]] = collections.defaultdict(list)
        """Those that are being followed, by their first attributes."""
        self._owners: dict[str, list[int]] = collections.defaultdict(list)
        """The objects that have escaped, by the names of their attributes."""
        self._foreign: set[int] = set()
        """What lies within a library's object."""
        self._indexed: set[int] = set()
        self._deferred: dict[int, list[tuple[int, str]]] = collections.defaultdict(list)
        """Objects and their methods that count only if they run, by the ids of the methods' code."""

    @abstractmethod
    def _call(self, at: int, bound: tuple[tuple[str, int], ...]) -> None:
        """Go through a function's code. `bound` has the position of each argument that is known."""

    @abstractmethod
    def _follow(self, at: int, path: AccessPath, start: int) -> None:
        """Follow the rest of a path."""

    @abstractmethod
    def _open(self, at: int) -> None:
        """Look into a thing that has escaped."""

    @abstractmethod
    def _open_object(self, at: int, is_all_used: bool = False) -> None:
        """The same for its attributes."""

    def _later(self, method: Any, *arguments: Any) -> None:
        """A queue, so that no depth is too great."""
        if (task := (method.__func__, *arguments)) not in self._done:
            self._done.add(task)
            self._pending.append(task)

    def _finish(self) -> None:
        while self._pending:
            while self._pending:
                method, *rest = self._pending.popleft()
                method(self, *rest)
            self._follow_unrooted()

    def _follow_unrooted(self) -> None:
        for name in self._beyond.keys() & (self._stored | self._computed):
            self._unrooted |= self._beyond.pop(name)
        paths, self._unrooted = sorted(self._unrooted - self._done, key=repr), set()
        self.mutations.is_reflective |= any(path.steps[0].key in REFLECTIVE_NAMES for path in paths)
        if self.mutations.is_reflective:
            paths += [path for path in map(attribute, self._owners) if path not in self._done]
        self._done.update(paths)
        for path in paths:
            self._paths[name := path.steps[0].key].append(path)
            for at in self._owners.get(name, ()):
                self._later(self._follow, at, path, 0)
        for at, items in self.mutations.growing.items():
            # An append changes what an index means. To a full deque, one of its own items may seem to change nothing.
            is_full = len(items) == getattr(self._things[at], "maxlen", None)
            if at in self._indexed or (is_full and not self.links.positions.keys().isdisjoint(map(id, items))):
                self._escape(at)

    def _escape(self, at: int) -> None:
        if (at := self.links.pin(at)) in self.links.constants:
            self._meet_constant(self._things[at])
        elif not issubclass(type(self._things[at]), Tensor):
            self._later(self._open, at)

    def _call_method(self, at: int, owner: int) -> None:
        function = self._things[at]
        if type(function) is types.FunctionType and function.__code__.co_argcount:
            self._later(self._call, self.links.pin(at), ((function.__code__.co_varnames[0], owner),))
        elif function is not None:
            self._escape(at)
            self._escape(owner)

    def _meet_library(self, module: object, is_whole: bool = False) -> None:
        if module is None or module in self._libraries:
            self.hidden.meet(module, is_whole)

    def _meet_constant(self, thing: Any) -> None:
        owner = thing if callable(thing) else type(thing)
        self._meet_library(module := "io" if thing is input else getattr(owner, "__module__", None))
        if package_of(module) in _REFLECTIVE_PACKAGES or any(thing is each for each in _REFLECTIVE_FUNCTIONS):
            self.mutations.is_reflective = True
        elif module == "dataclasses":
            self._unrooted.add(FIELDS)
        elif thing is os.getenv:
            self._escape(self._link(0, given, os.environ, "os.environ"))

    def _link(self, parent: int, get: Getter, key: Any, label: str = "") -> int:
        if parent not in self._foreign:
            return self.links.add(parent, get, key, label)
        self._foreign.add(at := self.links.add(parent, get, key))
        return at

    def _watch(self, at: int, is_whole: bool = False) -> None:
        if at not in self._foreign:
            self.mutations.watch(at, is_whole)

    def _entry(self, holder: int, mapping: int, key: Any, label: str, is_store: bool) -> list[int]:
        """The position of an entry, if it is there and is read."""
        self._watch(holder)
        base = base_class(entries := self._things[mapping], dict, types.MappingProxyType)
        value = [self._link(mapping, base.get, key, label)] if key in entries else []
        presence = [self._link(mapping, base.__contains__, key, label)] if base.get(entries, key) is None else []
        if is_store:
            self.mutations.expect(holder, key, value + presence)
            return []
        self.links.constants.update(presence)
        return value

    def _slot(self, holder: int, name: str, label: str, is_store: bool) -> list[int]:
        self._watch(holder, is_whole=type(self._things[holder]) is types.CellType and is_store)
        try:
            at = self._link(holder, object.__getattribute__, name, label)
        except (AttributeError, ValueError):
            at = self._link(holder, contents.is_set, name, label)
        if is_store:
            self.mutations.expect(holder, name, [at])
        return [] if is_store else [at]

    def _inside(self, at: int) -> int:
        """An object's dict, past any hook that its class has."""
        is_local = issubclass(type(self._things[at]), threading.local)
        return self._link(at, getattr if is_local else object.__getattribute__, "__dict__")

    def _class(self, kind: type) -> int:
        return self.links.pin(self._link(0, given, kind, kind.__name__))
