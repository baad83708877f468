"""What a transform's function does to modules: the attributes that it assigns, and the containers that it changes.

A module enters the running journals when the function first touches it, however it was reached. So nothing has to be
searched beforehand, and a journal costs only as much as the modules that are used.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from tensorweft.engine.backends.value import Value
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.engine.tracing.loans import Lent
from tensorweft.transforms.guards.libraries import Libraries, is_ours
from tensorweft.transforms.pytree.nodes import (
    IMMUTABLE_TYPES,
    CompositeTensor,
    PyTreeNode,
    attributes,
    holds_only_scalars,
    items_of,
)

T = TypeVar("T")

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "absent"})()

_CONTAINERS = (list, dict, deque, set)
_LEAF_TYPES = IMMUTABLE_TYPES | {Tensor}
_LIBRARIES = Libraries()
_attribute = object.__getattribute__


class StatefulNode(PyTreeNode):
    """A struct that the function of a transform may assign to, as it could in eager code."""

    _buffers: frozenset[str] = frozenset()
    """The branches that are state, and no parameters."""
    _unsaved: frozenset[str] = frozenset()
    _late: frozenset[str] = frozenset()
    """The parameters that a call of the module made. They turn into state if they are assigned again."""

    def _is_sparse_table(self, leaf: Any) -> bool:
        """Whether it looks up rows in that leaf with ``sparse=True``."""
        return False

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        if (args or kwargs) and cls.__init__ is object.__init__:  # which lets them pass beside a `__new__`
            raise TypeError(f"{cls.__name__}() takes no arguments")
        return cls._blank()

    @classmethod
    def _blank(cls) -> Self:
        module, journal = object.__new__(cls), JOURNAL.get()
        while journal is not None:
            journal.modules[id(module)] = None
            journal = journal.parent
        return module

    if not TYPE_CHECKING:  # a type checker would allow any attribute

        def __getattribute__(self, name: str) -> Any:
            if (journal := _running()) is not None and id(self) not in journal.modules:
                journal.note(self)
            return _attribute(self, name)

    def __delattr__(self, name: str) -> None:
        if journal := JOURNAL.get():
            journal.note(self)
        super().__delattr__(name)

    def _classify(self, name: str, changes: list[Change]) -> None:
        """A transform's function has made these changes to an attribute, and they stay."""


class Change(NamedTuple):
    """Of one entry of `holder`, which is the attributes of `module` or a container within its attribute `name`."""

    module: StatefulNode
    name: str
    holder: Any
    key: Any
    before: Any
    after: Any

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.holder), self.key

    @property
    def label(self) -> str:
        name = f"{type(self.module).__name__}.{self.name}"
        return name if self.holder is vars(self.module) else f"{name}[{self.key!r}]"

    def put(self, value: Any) -> None:
        """Give the entry this value. A sequence's entries must be put in order."""
        holder, key = self.holder, self.key
        if journal := JOURNAL.get():
            journal.note(self.module)
        if isinstance(holder, set):
            (holder.discard if value is ABSENT else holder.add)(key)
        elif isinstance(holder, dict):
            holder.pop(key, None) if value is ABSENT else holder.update({key: value})
        elif value is ABSENT:
            for _ in range(key, len(holder)):
                holder.pop()
        elif key < len(holder):
            holder[key] = value
        else:
            holder.append(value)


class Journal:
    """The modules that a function has touched, and what they held before."""

    def __init__(self, parent: Journal | None = ABSENT) -> None:
        """By default it lies within the running one."""
        self.parent = JOURNAL.get() if parent is ABSENT else parent
        self.modules: dict[int, StatefulNode | None] = {}
        """By id. None stands for one that the function made, and that is its own affair."""
        self._before: dict[int, tuple[StatefulNode, str | None, Any, Any]] = {}

    def note(self, module: StatefulNode) -> None:
        if id(module) in self.modules:
            return
        if self.parent:
            self.parent.note(module)
        inside = attributes(module)
        self._before[id(inside)] = module, None, inside, (before := inside.copy())
        for name, each in before.items():
            if type(each) not in _LEAF_TYPES and not issubclass(type(each), StatefulNode):
                self._note_within(module, name, each)
        self.modules[id(module)] = module

    def _note_within(self, module: StatefulNode, name: str, thing: Any) -> None:
        if (holder := _container_of(thing)) is None or id(holder) in self._before:
            return
        if not isinstance(holder, tuple):
            self._before[id(holder)] = module, name, holder, dict(holder) if isinstance(holder, dict) else [*holder]
        if not _LEAF_TYPES.issuperset(map(type, items := items_of(holder))):
            for each in items:
                self._note_within(module, name, each)

    def run(self, function: Callable[..., T], *args: Any) -> T:
        return call_with(JOURNAL, self, function, *args)

    def changes(self) -> list[Change]:
        found = []
        for module, name, holder, before in self._before.values():
            if _is_unchanged(holder, before):
                continue
            old, new = _entries(before, type(holder)), _entries(holder, type(holder))
            for key in old | new:
                if not is_same(was := old.get(key, ABSENT), now := new.get(key, ABSENT)):
                    found.append(Change(module, key if name is None else name, holder, key, was, now))
        return found

    def undo(self) -> None:
        for change in self.changes():
            change.put(change.before)

    def keep(self) -> list[Change]:
        """The changes, which stay. Each module learns of them from the outermost transform that it outlives."""
        changes = self.changes()
        groups: dict[tuple[int, str], list[Change]] = {}
        for change in changes:
            if not (self.parent and self.parent.modules.get(id(change.module)) is not None):
                groups.setdefault((id(change.module), change.name), []).append(change)
        for (_, name), group in groups.items():
            group[0].module._classify(name, group)
        return changes

    def cells(self, *values: Any) -> list[Tensor]:
        """The tensors that the modules hold now, or else those in `values`, which were assigned there."""
        found: dict[int, Tensor] = {}
        seen: set[int] = set()
        modules = (each for each in self.modules.values() if each is not None)
        pending: list[Any] = [values] if values else list(map(attributes, modules))
        for holder in pending:
            for each in () if holds_only_scalars(holder) else items_of(holder):
                if (kind := type(each)) in IMMUTABLE_TYPES:
                    continue
                if issubclass(kind, Tensor):
                    found[id(each)] = each
                elif id(each) not in seen:
                    seen.add(id(each))
                    if not issubclass(kind, PyTreeNode):
                        if (inner := _container_of(each)) is not None:
                            pending.append(inner)
                        elif is_users_object(each):
                            pending.append(getattr(each, "__dict__", ()))
                    elif issubclass(kind, CompositeTensor) or self.modules.get(id(each), ABSENT) is None:
                        pending.append(attributes(each))
        return list(found.values())


JOURNAL: ContextVar[Journal | None] = ContextVar("tensorweft_journal", default=None)
_running = JOURNAL.get


def call_and_undo(function: Callable[..., T], *args: Any) -> T:
    """Call a function whose assignments do not count, such as one that is only traced for the looks of its results."""
    journal = Journal()
    try:
        result = journal.run(function, *args)
        journal.undo()
    except BaseException:
        journal.undo()
        raise
    return result


def peek(cell: Tensor) -> Value:
    """Its Value, where that is not a reason for a trace to capture it."""
    is_elsewhere = type(cell._value) is Lent or ((trace := TRACE.get()) and trace.has_captured(cell))
    return cell._current() if is_elsewhere else cell._value


def is_same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple and len(a) == len(b):
        return all(map(is_same, a, b))
    return a is b or (type(a) is type(b) and type(a) in IMMUTABLE_TYPES and a == b)


def _container_of(thing: Any) -> Any:
    """The container that it is, or the attributes of an object that is only a record. None for anything else."""
    if issubclass(kind := type(thing), (*_CONTAINERS, tuple)):
        return thing
    is_record = kind is SimpleNamespace or (dataclasses.is_dataclass(kind) and not issubclass(kind, PyTreeNode))
    return getattr(thing, "__dict__", None) if is_record else None


def is_users_object(thing: Any) -> bool:
    """Whether its class is the user's own, as that of a cache or a distribution may be, and no library's."""
    if (kind := type(thing)).__module__ in _LIBRARIES or issubclass(kind, type):
        return False
    return not any(is_ours(base.__module__) for base in kind.__mro__)  # as a user's optimizer is


def _is_unchanged(holder: Any, before: Any) -> bool:
    if len(holder) != len(before) or not all(map(operator.is_, [*holder], before)):
        return False
    return not isinstance(holder, dict) or all(map(operator.is_, [*holder.values()], before.values()))


def _entries(contents: Any, kind: type) -> dict[Any, Any]:
    if issubclass(kind, dict):
        return dict(contents)
    return dict.fromkeys(contents, True) if issubclass(kind, set) else dict(enumerate([*contents]))
