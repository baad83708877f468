"""Weak collections whose callbacks are C functions. The standard library's are Python, and swallow Ctrl-C."""

from collections.abc import Iterator
from typing import Generic, TypeVar
from weakref import ref

K = TypeVar("K")
V = TypeVar("V")


class WeakKeys(Generic[K, V]):
    """A mapping that forgets a key when it dies."""

    def __init__(self) -> None:
        self._values: dict[ref[K], V] = {}

    def __setitem__(self, key: K, value: V) -> None:
        self._values[ref(key, self._values.pop)] = value

    def get(self, key: K, default: V | None = None) -> V | None:
        return self._values.get(ref(key), default)

    def setdefault(self, key: K, value: V) -> V:
        return self._values.setdefault(ref(key, self._values.pop), value)


class WeakMembers(Generic[K]):
    """A set that forgets a member when it dies."""

    def __init__(self) -> None:
        self._references: set[ref[K]] = set()

    def __bool__(self) -> bool:
        return bool(self._references)

    def __iter__(self) -> Iterator[K]:
        return iter([member for each in self._references.copy() if (member := each()) is not None])

    def add(self, member: K) -> None:
        self._references.add(ref(member, self._references.discard))

    def discard(self, member: K) -> None:
        self._references.discard(ref(member))
