"""An undo log of what a transform's function does to modules: attribute assignments, and changes to their containers.

    journal = Journal()
    journal.run(model, x)   # forward does `self.last = y`
    journal.changes()       # [Change(module=model, name="last", before=ABSENT, after=y, ...)]
    journal.undo()          # or journal.commit()

A module is snapshotted at the function's first access to one of its attributes, however the function reached it. So
nothing has to be searched beforehand, and a journal costs only as much as the modules that are used.

`guards.mutations` does a similar job for `jit`. It covers any Python object, but needs a search of the function's code
first, which would be too slow for each call of `grad`.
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
"""The value of an entry that does not exist: `before` of one that was added, `after` of one that was deleted."""

_CONTAINERS = (list, dict, deque, set)
_LEAF_TYPES = IMMUTABLE_TYPES | {Tensor}
_LIBRARIES = Libraries()
_attribute = object.__getattribute__


class StatefulNode(PyTreeNode):
    """The base class of modules: a node that a transform's function may assign to, as it could in eager code."""

    _buffers: frozenset[str] = frozenset()
    """The names of the children that are state rather than parameters."""
    _unsaved: frozenset[str] = frozenset()
    """The names of the children that `state_dict` leaves out."""
    _late: frozenset[str] = frozenset()
    """The names of the parameters that `forward` created. One that is assigned again becomes a buffer."""

    def _sparse_zeros(self, leaf: Tensor) -> Any:
        """An empty sparse gradient, if `leaf` is a table that this module reads with ``sparse=True``. Else None."""
        return None

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        # Python omits this check for a class that defines `__new__`.
        if (args or kwargs) and cls.__init__ is object.__init__:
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
                journal.watch(self)
            return _attribute(self, name)

    def __delattr__(self, name: str) -> None:
        if journal := JOURNAL.get():
            journal.watch(self)
        super().__delattr__(name)

    def _classify(self, name: str, changes: list[Change]) -> None:
        """A hook for when a transform commits `changes` to the attribute `name`, which may make that a buffer."""


class Change(NamedTuple):
    """One changed entry, ``holder[key]``.

    `holder` is either ``vars(module)`` or a container somewhere inside the module's attribute `name`.
    """

    module: StatefulNode
    name: str
    holder: Any
    key: Any
    before: Any
    after: Any

    @property
    def location(self) -> tuple[int, Any]:
        return id(self.holder), self.key

    @property
    def label(self) -> str:
        name = f"{type(self.module).__name__}.{self.name}"
        return name if self.holder is vars(self.module) else f"{name}[{self.key!r}]"

    def put(self, value: Any) -> None:
        """Set the entry to `value`, or remove it for `ABSENT`. The entries of a sequence must be put in order."""
        holder, key = self.holder, self.key
        if journal := JOURNAL.get():
            journal.watch(self.module)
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
    """The modules that a function has touched, and what they held before it did."""

    def __init__(self, parent: Journal | None = ABSENT) -> None:
        """By default it is nested in the running journal, which then also watches all that this one does."""
        self.parent = JOURNAL.get() if parent is ABSENT else parent
        self.modules: dict[int, StatefulNode | None] = {}
        """By id. The value is None for a module that the function itself created, whose changes are not recorded."""
        self._before: dict[int, tuple[StatefulNode, str | None, Any, Any]] = {}
        """By the id of each holder: its module, the attribute that it is in, the holder, and a copy of its contents."""

    def watch(self, module: StatefulNode) -> None:
        """Snapshot a module's attributes and the containers in them, unless that has been done already."""
        if id(module) in self.modules:
            return
        if self.parent:
            self.parent.watch(module)
        inside = attributes(module)
        self._before[id(inside)] = module, None, inside, (before := inside.copy())
        for name, each in before.items():
            if type(each) not in _LEAF_TYPES and not issubclass(type(each), StatefulNode):
                self._watch_within(module, name, each)
        self.modules[id(module)] = module

    def _watch_within(self, module: StatefulNode, name: str, obj: Any) -> None:
        if (holder := _container_of(obj)) is None or id(holder) in self._before:
            return
        if not isinstance(holder, tuple):
            self._before[id(holder)] = module, name, holder, dict(holder) if isinstance(holder, dict) else [*holder]
        if not _LEAF_TYPES.issuperset(map(type, items := items_of(holder))):
            for each in items:
                self._watch_within(module, name, each)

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

    def commit(self) -> list[Change]:
        """Keep the changes, and return them.

        A module's `_classify` hook is called only by the outermost journal that watches the module.
        """
        changes = self.changes()
        groups: dict[tuple[int, str], list[Change]] = {}
        for change in changes:
            if not (self.parent and self.parent.modules.get(id(change.module)) is not None):
                groups.setdefault((id(change.module), change.name), []).append(change)
        for (_, name), group in groups.items():
            group[0].module._classify(name, group)
        return changes

    def tensors(self, *values: Any) -> list[Tensor]:
        """The tensors that the watched modules hold now. Given assigned `values`, the tensors in those instead."""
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
    """Call a function and undo its changes to modules, as for one that is traced only to learn its result's shapes."""
    journal = Journal()
    try:
        result = journal.run(function, *args)
        journal.undo()
    except BaseException:
        journal.undo()
        raise
    return result


def peek(tensor: Tensor) -> Value:
    """The tensor's current Value, without making the running trace capture the tensor."""
    is_elsewhere = type(tensor._value) is Lent or ((trace := TRACE.get()) and trace.has_captured(tensor))
    return tensor._current() if is_elsewhere else tensor._value


def is_same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple and len(a) == len(b):
        return all(map(is_same, a, b))
    return a is b or (type(a) is type(b) and type(a) in IMMUTABLE_TYPES and a == b)


def _container_of(obj: Any) -> Any:
    """`obj` if it is a container, its ``__dict__`` if it is a dataclass or a `SimpleNamespace`, and else None."""
    if issubclass(kind := type(obj), (*_CONTAINERS, tuple)):
        return obj
    is_record = kind is SimpleNamespace or (dataclasses.is_dataclass(kind) and not issubclass(kind, PyTreeNode))
    return getattr(obj, "__dict__", None) if is_record else None


def is_users_object(obj: Any) -> bool:
    """Whether `obj` is an instance of a class that the user wrote, such as a cache or a distribution."""
    if (kind := type(obj)).__module__ in _LIBRARIES or issubclass(kind, type):
        return False
    return not any(is_ours(base.__module__) for base in kind.__mro__)  # a user's optimizer is not one


def _is_unchanged(holder: Any, before: Any) -> bool:
    if len(holder) != len(before) or not all(map(operator.is_, [*holder], before)):
        return False
    return not isinstance(holder, dict) or all(map(operator.is_, [*holder.values()], before.values()))


def _entries(contents: Any, kind: type) -> dict[Any, Any]:
    if issubclass(kind, dict):
        return dict(contents)
    return dict.fromkeys(contents, True) if issubclass(kind, set) else dict(enumerate([*contents]))
