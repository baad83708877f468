"""A pytree as named tensors plus an *outline*: JSON that has its structure and its other leaves.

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
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import classify
from tensorweft.ops.weights import QuantizedWeight
from tensorweft.transforms.pytree.nodes import CompositeTensor, StateDict

OUTLINE = "tensorweft"
"""The outline's key in a file's metadata."""
FORMATS = 1, 2
"""Format 2 adds sparse and ragged tensors. A file without them is written in format 1, which older releases read."""

_DEEPEST = 100


class LazyTensor(NamedTuple):
    """A tensor to save. `fetch` brings its elements to the host, and is called only when they are written."""

    shape: tuple[int, ...]
    dtype: DType
    fetch: Callable[[], NDArray[Any]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def lazy_tensor(leaf: Any, name: str) -> LazyTensor:
    source = classify(leaf, name or "the tree")
    if isinstance(source, Tensor):
        if source.device == "meta":
            raise invalid(ValueError, f"{name!r} is on meta, so it has no elements. Make it on another device.")
        value = source._current().concrete().alias()
        return LazyTensor(value.shape, value.dtype, lambda: host.fetch(value))
    return LazyTensor(source.data.shape, dtypes.BY_STORED[source.data.dtype], lambda: source.data)


class _OutlineBuilder:
    """Makes the nodes of an outline, and collects the tensors that they name."""

    def __init__(self) -> None:
        self.entries: dict[str, LazyTensor] = {}
        self.format = 1

    def state(self, tensors: StateDict, path: tuple[Any, ...]) -> Any:
        nodes: dict[int, Any] = {}
        for key, x in tensors.items():
            if id(x) not in nodes:
                nodes[id(x)] = self.node(x, (*path, key))
        return {"dict": [[self.key_node(key, path), nodes[id(x)]] for key, x in tensors.items()]}

    def tensor(self, leaf: Any, name: str) -> dict[str, str]:
        entry = lazy_tensor(leaf, name)
        while name in self.entries or name == "__metadata__":
            name += "_"
        if entry.dtype is not dtypes.complex128:
            self.entries[name] = entry
            return {"tensor": name}
        pairs = lambda: np.ascontiguousarray(entry.fetch()).view(np.float64)  # noqa: E731
        self.entries[name] = LazyTensor((*entry.shape, 2), dtypes.float64, pairs)
        return {"complex128": name}

    def composite(self, x: Any, path: tuple[Any, ...]) -> Any:
        self.format = 2
        if x.device == "meta":
            lazy_tensor(x._elements(), ".".join(map(str, path)))
        return {x._rule_class.__name__: [self.node(each, (*path, key)) for key, each in x._init_arguments().items()]}

    def key_node(self, key: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(key, tuple):
            return {"tuple": [self.key_node(part, path) for part in key]}
        if not isinstance(
            key := key.item() if isinstance(key, np.generic) else key, str | int | float | complex | None
        ):
            raise invalid(TypeError, f"keys must be strings, numbers or tuples, but one is {brief(key)}. Convert it.")
        return self.node(key, path)

    def node(self, obj: Any, path: tuple[Any, ...]) -> Any:
        name = ".".join(map(str, path))
        if len(path) > _DEEPEST:
            raise invalid(ValueError, f"the tree is more than {_DEEPEST} deep, or holds itself. Flatten it.")
        if isinstance(obj, Tensor | np.ndarray | np.generic) and not isinstance(obj, str):
            return self.tensor(obj, name if path else "tensor")
        if isinstance(obj, float) and not math.isfinite(obj):
            return {"float": repr(float(obj))}
        if obj is None or isinstance(obj, int | float | str):
            return obj
        if isinstance(obj, complex):
            return {"complex": [self.node(obj.real, path), self.node(obj.imag, path)]}
        if isinstance(obj, CompositeTensor):
            return self.composite(obj, path)
        if isinstance(obj, StateDict):
            return self.state(obj, path)
        if isinstance(obj, Mapping):
            return {"dict": [[self.key_node(key, path), self.node(each, (*path, key))] for key, each in obj.items()]}
        if isinstance(obj, list | tuple):
            keys = getattr(obj, "_fields", range(len(obj)))
            nodes = [self.node(each, (*path, key)) for key, each in zip(keys, obj, strict=True)]
            if isinstance(obj, QuantizedWeight):
                return {"quantized": nodes}
            if hasattr(obj, "_fields"):
                return {"namedtuple": [type(obj).__name__, list(zip(keys, nodes, strict=True))]}
            return {"list" if isinstance(obj, list) else "tuple": nodes}
        if hasattr(obj, "state_dict") and not isinstance(obj, type):
            return self.node(obj.state_dict(), path)
        message = f"a tree holds tensors, numbers, strings and modules, but {name or 'this'!r} is {brief(obj)}."
        raise invalid(TypeError, f"{message} Nothing is pickled: convert it to those.")


def to_outline(tree: Any) -> tuple[dict[str, LazyTensor], dict[str, str]]:
    """The tensors by name, and the metadata with the outline. A flat dict of tensors needs no outline."""
    builder = _OutlineBuilder()
    outline, entries = builder.node(tree, ()), builder.entries
    if outline == {"dict": [[name, {"tensor": name}] for name in entries]}:
        return entries, {}
    return entries, {OUTLINE: json.dumps({"format": builder.format, "tree": outline}, separators=(",", ":"))}


UNREAD: Any = []
"""The placeholder for a tensor while an outline is validated. Like a tensor, it is unhashable."""


def _composite(class_name: str, arguments: list[Any]) -> Any:
    from tensorweft import sparse

    return UNREAD if arguments[0] is UNREAD else getattr(sparse, class_name)(*arguments)


def from_outline(node: Any, tensor: Callable[[str, bool], Any], depth: int = 0) -> Any:
    """Rebuild a pytree, with ``tensor(name, is_complex128)`` for each tensor. Raises TypeError or ValueError."""

    def each(nodes: Any) -> list[Any]:
        return [from_outline(part, tensor, depth + 1) for part in nodes]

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
            return _composite("SparseTensor", each(parts))
        case {"IndexedSlices": [_, _, _] as parts}:
            return _composite("IndexedSlices", each(parts))
        case {"RaggedTensor": [_, _] as parts}:
            return _composite("RaggedTensor", each(parts))
        case {"dict": pairs}:
            return dict(map(each, pairs))
        case {"namedtuple": [name, pairs]}:
            fields = dict(map(each, pairs))
            return collections.namedtuple(name, list(fields), rename=True)(*fields.values())
    raise ValueError(f"{brief(node)} is no node")
