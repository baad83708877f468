"""A bounded cache, for what `functools.lru_cache` cannot hold: entries that the caller makes, replaces or drops."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

V = TypeVar("V")


class BoundedCache(OrderedDict[Hashable, V]):
    """A dict that drops its oldest entry when it is full. Add entries with `keep`; a hit is a plain dict lookup."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def keep(self, key: Hashable, value: V) -> V:
        """Store `value` under `key`, and return it."""
        self[key] = value
        if len(self) > self.capacity:
            self.popitem(last=False)
        return value
