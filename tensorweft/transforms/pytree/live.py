"""The structs and optimizers that are alive. A tensor does not know which of them hold it."""

import functools
import weakref
from typing import Any

_ALIVE: dict[int, weakref.ref[Any]] = {}


def track(struct: object) -> None:
    if (key := id(struct)) not in _ALIVE:
        # The callback runs no Python, in which Ctrl-C would be lost.
        _ALIVE[key] = weakref.ref(struct, functools.partial(_ALIVE.pop, key))


def is_tracked(thing: object) -> bool:
    return id(thing) in _ALIVE


def live_objects() -> list[Any]:
    return [struct for reference in _ALIVE.copy().values() if (struct := reference()) is not None]
