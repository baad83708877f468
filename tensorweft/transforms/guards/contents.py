"""Getters that summarize the contents of an array or a container, for a guard to compare.

A source always calls its getter with two arguments, so some of these ignore the second.
"""

import collections
import hashlib
import marshal
import pickle
from typing import Any

import numpy as np

from tensorweft.transforms.guards.libraries import Libraries, is_ours
from tensorweft.transforms.guards.mutations import SEQUENCES, base_class
from tensorweft.transforms.pytree.nodes import SCALAR_TYPES

CONTAINERS = (collections.OrderedDict, dict, tuple, frozenset, *SEQUENCES)


def is_array_like(obj: Any, libraries: Libraries) -> bool:
    if issubclass(kind := type(obj), np.ndarray | bytearray | memoryview):
        return True
    return kind.__module__ == "array" or (
        hasattr(kind, "__array__") and kind.__module__ in libraries and not is_ours(kind.__module__)
    )


def digest(array: Any, _: None) -> Any:
    """A hash of an array. A copy would cost too much memory, since each trace keeps one."""
    if type(array) in (np.ndarray, np.memmap, memoryview):
        array = np.asarray(array)
        return array.shape, array.strides, array.dtype, _hash(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return _hash(pickle.dumps(array, pickle.HIGHEST_PROTOCOL))


def _hash(data: Any) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()


def holds_plain_values(container: Any) -> bool:
    if type(container) is dict:
        return SCALAR_TYPES.issuperset(map(type, [*container, *container.values()]))
    return type(container) in (list, tuple, set, frozenset) and SCALAR_TYPES.issuperset(map(type, container))


serialized: Any = marshal.dumps
"""The getter for a container that `holds_plain_values`. Unlike ``==``, it tells 1 from 1.0."""
MARSHAL_VERSION = 2
"""From version 3 on, the bytes would depend on reference counts."""


def keys(mapping: Any, _: None) -> tuple[Any, ...]:
    return tuple(mapping if type(mapping) is dict else base_class(mapping, *CONTAINERS).keys(mapping))


def items(container: Any, _: None) -> list[Any]:
    base = base_class(container, *CONTAINERS)
    return [*base.__iter__(container), *(base.values(container) if issubclass(base, dict) else ())]


def is_set(holder: Any, slot: str) -> bool:
    try:
        object.__getattribute__(holder, slot)
    except (AttributeError, ValueError):
        return False
    return True
