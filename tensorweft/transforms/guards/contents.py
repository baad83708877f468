"""What stands for the contents of an array or a container in a guard. Each getter takes a second argument."""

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


def is_array_like(thing: Any, libraries: Libraries) -> bool:
    if issubclass(kind := type(thing), np.ndarray | bytearray | memoryview):
        return True
    return kind.__module__ == "array" or (
        hasattr(kind, "__array__") and kind.__module__ in libraries and not is_ours(kind.__module__)
    )


def digest(array: Any, _: None) -> Any:
    """A hash and not a copy, since each trace keeps one."""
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
"""For those. Unlike ``==`` it tells 1 from 1.0. From version 3 on, its bytes would depend on reference counts."""
MARSHAL_VERSION = 2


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
