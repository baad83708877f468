"""A tree as named tensors and an outline, which is JSON.

The format is promised to open for ever: docs/files.md defines it, and tests/data has a file in each version.
"""

import collections
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.late import tw
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import classify
from tensorweft.ops.weights import QuantizedWeight
from tensorweft.transforms.pytree.nodes import CompositeTensor, StateDict

OUTLINE = "tensorweft"
"""Its key among a file's metadata."""
FORMATS = 1, 2
"""The second adds composites. A file without them is written in the first, which older releases read too."""

_DEEPEST = 100


class Entry(NamedTuple):
    """A tensor to save. Its elements come to the host only when it is their turn."""

    shape: tuple[int, ...]
    dtype: DType
    fetch: Callable[[], NDArray[Any]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def entry_of(leaf: Any, name: str) -> Entry:
    source = classify(leaf, name or "the tree")
    if isinstance(source, Tensor):
        if source.device == "meta":
            raise invalid(ValueError, f"{name!r} is on meta, so it has no elements. Make it on another device.")
        value = source._current().concrete().alias()
        return Entry(value.shape, value.dtype, lambda: host.fetch(value))
    return Entry(source.data.shape, dtypes.BY_STORED[source.data.dtype], lambda: source.data)


class _Outliner:
    """Gives the nodes of the outline, and collects the tensors that they name."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.format = 1

    def state(self, tensors: StateDict, path: tuple[Any, ...]) -> Any:
        nodes: dict[int, Any] = {}
        for key, x in tensors.items():
            if id(x) not in nodes:
                nodes[id(x)] = self.node(x, (*path, key))
        return {"dict": [[self.key_node(key, path), nodes[id(x)]] for key, x in tensors.items()]}

    def tensor(self, leaf: Any, name: str) -> dict[str, str]:
        entry = entry_of(leaf, name)
        while name in self.entries or name == "__metadata__":
            name += "_"
        if entry.dtype is not dtypes.complex128:
            self.entries[name] = entry
            return {"tensor": name}
        pairs = lambda: np.ascontiguousarray(entry.fetch()).view(np.float64)  # noqa: E731
        self.entries[name] = Entry((*entry.shape, 2), dtypes.float64, pairs)
        return {"complex128": name}

    def composite(self, x: Any, path: tuple[Any, ...]) -> Any:
        self.format = 2
        if x.device == "meta":
            entry_of(x._elements(), ".".join(map(str, path)))
        return {x._rule_class.__name__: [self.node(each, (*path, key)) for key, each in x._init_arguments().items()]}

    def key_node(self, key: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(key, tuple):
            return {"tuple": [self.key_node(part, path) for part in key]}
        if not isinstance(
            key := key.item() if isinstance(key, np.generic) else key, str | int | float | complex | None
        ):
            raise invalid(TypeError, f"keys must be strings, numbers or tuples, but one is {brief(key)}. Convert it.")
        return self.node(key, path)

    def node(self, thing: Any, path: tuple[Any, ...]) -> Any:
        name = ".".join(map(str, path))
        if len(path) > _DEEPEST:
            raise invalid(ValueError, f"the tree is more than {_DEEPEST} deep, or holds itself. Flatten it.")
        if isinstance(thing, Tensor | np.ndarray | np.generic) and not isinstance(thing, str):
            return self.tensor(thing, name if path else "tensor")
        if isinstance(thing, float) and not math.isfinite(thing):
            return {"float": repr(float(thing))}
        if thing is None or isinstance(thing, int | float | str):
            return thing
        if isinstance(thing, complex):
            return {"complex": [self.node(thing.real, path), self.node(thing.imag, path)]}
        if isinstance(thing, CompositeTensor):
            return self.composite(thing, path)
        if isinstance(thing, StateDict):
            return self.state(thing, path)
        if isinstance(thing, Mapping):
            return {"dict": [[self.key_node(key, path), self.node(each, (*path, key))] for key, each in thing.items()]}
        if isinstance(thing, list | tuple):
            keys = getattr(thing, "_fields", range(len(thing)))
            nodes = [self.node(each, (*path, key)) for key, each in zip(keys, thing, strict=True)]
            if isinstance(thing, QuantizedWeight):
                return {"quantized": nodes}
            if hasattr(thing, "_fields"):
                return {"namedtuple": [type(thing).__name__, list(zip(keys, nodes, strict=True))]}
            return {"list" if isinstance(thing, list) else "tuple": nodes}
        if hasattr(thing, "state_dict") and not isinstance(thing, type):
            return self.node(thing.state_dict(), path)
        message = f"a tree holds tensors, numbers, strings and modules, but {name or 'this'!r} is {brief(thing)}."
        raise invalid(TypeError, f"{message} Nothing is pickled: convert it to those.")


def take_apart(tree: Any) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors by name, and the metadata that makes a tree of them again."""
    outliner = _Outliner()
    outline, entries = outliner.node(tree, ()), outliner.entries
    if outline == {"dict": [[name, {"tensor": name}] for name in entries]}:
        return entries, {}
    return entries, {OUTLINE: json.dumps({"format": outliner.format, "tree": outline}, separators=(",", ":"))}


UNREAD: Any = []
"""Stands for a tensor while an outline is checked. Like a tensor it cannot be a key."""


def _built(kind: type[CompositeTensor], arguments: list[Any]) -> Any:
    return UNREAD if arguments[0] is UNREAD else kind(*arguments)


def put_together(node: Any, tensor: Callable[[str, bool], Any], depth: int = 0) -> Any:
    """`tensor` gives what has that name, and is complex128 or not. A false outline is a TypeError or a ValueError."""

    def each(nodes: Any) -> list[Any]:
        return [put_together(part, tensor, depth + 1) for part in nodes]

    match node:
        case _ if depth > _DEEPEST + 1:
            raise ValueError("it is nested too deeply")
        case None | int() | float() | str():
            return node
        case {"tensor": str(name)}:
            return tensor(name, False)
        case {"complex128": str(name)}:
            return tensor(name, True)
        case {"float": str(text)}:
            return float(text)
        case {"complex": parts}:
            return complex(*each(parts))
        case {"list": parts}:
            return each(parts)
        case {"tuple": parts}:
            return tuple(each(parts))
        case {"quantized": parts}:
            return QuantizedWeight(*each(parts))
        case {"SparseTensor": [_, _, _] as parts}:
            return _built(tw.sparse.SparseTensor, each(parts))
        case {"IndexedSlices": [_, _, _] as parts}:
            return _built(tw.sparse.IndexedSlices, each(parts))
        case {"RaggedTensor": [_, _] as parts}:
            return _built(tw.sparse.RaggedTensor, each(parts))
        case {"dict": pairs}:
            return dict(map(each, pairs))
        case {"namedtuple": [name, pairs]}:
            fields = dict(map(each, pairs))
            return collections.namedtuple(name, list(fields), rename=True)(*fields.values())
    raise ValueError(f"{brief(node)} is no node")
