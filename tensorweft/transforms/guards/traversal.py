"""The base class of `ReachableState`: the sources found so far, and a work queue."""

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
    """The state and helpers that the parts of `ReachableState` share.

    An object is referred to by the position of its source, usually called `at`. Each abstract method is one kind of
    task in the queue, and may enqueue more.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.unguarded, self.mutations = UnguardedState(), Mutations(self.sources)
        self.static_attributes: list[int] = []
        """The constants in modules that no code names. They matter only if the function returns a copy of a module."""
        self.sizes: dict[int, int] = {}
        """The cost of comparing each large object on every call, as the number of bytes that take as long to hash."""
        self._objects, self._libraries = self.sources.objects, self.sources.libraries
        self._pending: collections.deque[Any] = collections.deque()
        self._done: set[Any] = set()
        self._stored = self.mutations.stored
        self._computed: set[str] = set()
        """The names of the attributes that a property or a hook may compute."""
        self._suffixes_after: dict[Any, set[AccessPath]] = collections.defaultdict(set)
        """For each name on a path, the rest of that path.

        If the name is stored or computed, its value is unknown, so the rest becomes an unrooted path.
        """
        self._unrooted: set[AccessPath] = set()
        """The unrooted paths that have been found and not yet followed."""
        self._paths: dict[str, list[AccessPath]] = collections.defaultdict(list)
        """The unrooted paths that are being followed, by their first attribute."""
        self._owners: dict[str, list[int]] = collections.defaultdict(list)
        """The escaped objects, by the name of each of their attributes. Unrooted paths are followed from these."""
        self._foreign: set[int] = set()
        """The sources that are inside a library's object."""
        self._indexed: set[int] = set()
        """The sequences whose length or whose item at a fixed index is read."""
        self._deferred: dict[int, list[tuple[int, str]]] = collections.defaultdict(list)
        """The methods that are followed only if they run: by the id of their code, each one's object and name."""

    @abstractmethod
    def _visit_function(self, at: int, bound: tuple[tuple[str, int], ...]) -> None:
        """Follow all that a function's code uses. `bound` has the source of each argument that is known."""

    @abstractmethod
    def _follow(self, at: int, path: AccessPath, start: int) -> None:
        """Follow `path` from its step `start`, beginning at the object at `at`."""

    @abstractmethod
    def _expand(self, at: int) -> None:
        """Guard the parts of an object that has escaped."""

    @abstractmethod
    def _expand_object(self, at: int, is_all_used: bool = False) -> None:
        """Guard those attributes of an escaped object that may be used, or all with `is_all_used`."""

    def _enqueue(self, method: Any, *arguments: Any) -> None:
        """Add a task, unless it was added before. With a queue instead of recursion, no nesting is too deep."""
        if (task := (method.__func__, *arguments)) not in self._done:
            self._done.add(task)
            self._pending.append(task)

    def _drain(self) -> None:
        while self._pending:
            while self._pending:
                method, *rest = self._pending.popleft()
                method(self, *rest)
            self._follow_unrooted()

    def _follow_unrooted(self) -> None:
        for name in self._suffixes_after.keys() & (self._stored | self._computed):
            self._unrooted |= self._suffixes_after.pop(name)
        paths, self._unrooted = sorted(self._unrooted - self._done, key=repr), set()
        self.mutations.is_reflective |= any(path.steps[0].key in REFLECTIVE_NAMES for path in paths)
        if self.mutations.is_reflective:
            paths += [path for path in map(attribute, self._owners) if path not in self._done]
        self._done.update(paths)
        for path in paths:
            self._paths[name := path.steps[0].key].append(path)
            for at in self._owners.get(name, ()):
                self._enqueue(self._follow, at, path, 0)
        for at, items in self.mutations.appended_to.items():
            # Guard the whole sequence if it is also indexed, since an append changes what an index means. Likewise a
            # full deque, where appending one of its own items may seem to change nothing.
            is_full = len(items) == getattr(self._objects[at], "maxlen", None)
            if at in self._indexed or (is_full and not self.sources.positions.keys().isdisjoint(map(id, items))):
                self._escape(at)

    def _escape(self, at: int) -> None:
        """Guard an object that the code uses as a whole, and enqueue its parts."""
        if (at := self.sources.guard(at)) in self.sources.constants:
            self._note_constant(self._objects[at])
        elif not issubclass(type(self._objects[at]), Tensor):
            self._enqueue(self._expand, at)

    def _visit_method(self, at: int, owner: int) -> None:
        function = self._objects[at]
        if type(function) is types.FunctionType and function.__code__.co_argcount:
            self._enqueue(self._visit_function, self.sources.guard(at), ((function.__code__.co_varnames[0], owner),))
        elif function is not None:
            self._escape(at)
            self._escape(owner)

    def _note_library(self, module: object, is_whole: bool = False) -> None:
        if module is None or module in self._libraries:
            self.unguarded.note_library(module, is_whole)

    def _note_constant(self, obj: Any) -> None:
        owner = obj if callable(obj) else type(obj)
        self._note_library(module := "io" if obj is input else getattr(owner, "__module__", None))
        if package_of(module) in _REFLECTIVE_PACKAGES or any(obj is each for each in _REFLECTIVE_FUNCTIONS):
            self.mutations.is_reflective = True
        elif module == "dataclasses":
            self._unrooted.add(FIELDS)
        elif obj is os.getenv:
            self._escape(self._source(0, given, os.environ, "os.environ"))

    def _source(self, parent: int, get: Getter, key: Any, label: str = "") -> int:
        if parent not in self._foreign:
            return self.sources.add(parent, get, key, label)
        self._foreign.add(at := self.sources.add(parent, get, key))
        return at

    def _watch(self, at: int, is_whole: bool = False) -> None:
        if at not in self._foreign:
            self.mutations.watch(at, is_whole)

    def _entry(self, holder: int, mapping: int, key: Any, label: str, is_store: bool) -> list[int]:
        """Handle a read or a store of ``mapping[key]``. Return a list with its source, if it exists and is read."""
        self._watch(holder)
        base = base_class(entries := self._objects[mapping], dict, types.MappingProxyType)
        value = [self._source(mapping, base.get, key, label)] if key in entries else []
        presence = [self._source(mapping, base.__contains__, key, label)] if base.get(entries, key) is None else []
        if is_store:
            self.mutations.expect(holder, key, value + presence)
            return []
        self.sources.constants.update(presence)
        return value

    def _slot(self, holder: int, name: str, label: str, is_store: bool) -> list[int]:
        """`_entry` for a slot, or for the contents of a closure cell."""
        self._watch(holder, is_whole=type(self._objects[holder]) is types.CellType and is_store)
        try:
            at = self._source(holder, object.__getattribute__, name, label)
        except (AttributeError, ValueError):
            at = self._source(holder, contents.is_set, name, label)
        if is_store:
            self.mutations.expect(holder, name, [at])
        return [] if is_store else [at]

    def _instance_dict(self, at: int) -> int:
        """The source of an object's ``__dict__``, read without running any hook of its class."""
        is_local = issubclass(type(self._objects[at]), threading.local)
        return self._source(at, getattr if is_local else object.__getattribute__, "__dict__")

    def _class(self, kind: type) -> int:
        return self.sources.guard(self._source(0, given, kind, kind.__name__))
