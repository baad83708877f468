"""A weak registry of the pytree nodes and optimizers that are alive.

A tensor does not know which of them hold it, so finding that out means searching them all.
"""

import functools
import weakref
from typing import Any

_ALIVE: dict[int, weakref.ref[Any]] = {}


def track(node: object) -> None:
    if (key := id(node)) not in _ALIVE:
        # The callback is written in C. A Ctrl-C that struck Python code there would be lost.
        _ALIVE[key] = weakref.ref(node, functools.partial(_ALIVE.pop, key))


def is_tracked(obj: object) -> bool:
    return id(obj) in _ALIVE


def live_objects() -> list[Any]:
    return [node for reference in _ALIVE.copy().values() if (node := reference()) is not None]
