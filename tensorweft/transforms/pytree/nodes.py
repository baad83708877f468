"""Objects that are pytree nodes: the base classes of modules and sparse tensors, and how they are taken apart."""

import copy
import gc
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import MethodType
from typing import Any, NamedTuple, Self

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.pytree.live import track
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, layer_in, rewrap_innermost

SCALAR_TYPES = frozenset([bool, int, float, complex, str, bytes, type(None)])
IMMUTABLE_TYPES = SCALAR_TYPES | {frozenset}
"""The types of static attributes that cannot change, and that no traversal looks into."""

CAPACITY: ContextVar[int | None] = ContextVar("tensorweft_capacity", default=None)
"""The most entries that a composite tensor is padded to under a trace, where its size must be fixed."""

RESTORE_LISTENERS: list[Callable[["PyTreeNode"], None]] = []
"""Callbacks that get each node after it has been unpickled or copied."""


class PyTreeNode:
    """An object that transforms take as a pytree.

    Its children are the attributes that hold tensors or other nodes, directly or in lists, tuples and dicts. All other
    attributes are static: they are part of the treedef.
    """

    _branches: frozenset[str] = frozenset()
    """The names of the children, set only in a rebuilt copy such as `tree_map` makes.

    The leaves of a copy may be anything, such as None or a shape, so its children cannot be told by their values.
    """
    _constants: frozenset[str] = frozenset()
    """The names of the children that get no gradient."""

    @classmethod
    def _blank(cls) -> Self:
        """An instance with no attributes, made without calling ``__init__``."""
        return object.__new__(cls)

    def _check_contents(self) -> None:
        """Raise if something has taken the place of a tensor in one of its containers."""

    def __setattr__(self, name: str, value: Any) -> None:
        track(self)
        super().__setattr__(name, value)

    def __setstate__(self, state: Any) -> None:
        inside, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(inside or {})
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        track(self)
        for listener in RESTORE_LISTENERS:
            listener(self)


class CompositeTensor(PyTreeNode):
    """A node that represents one tensor, as a sparse tensor does: `values`, plus index tensors that locate them."""

    values: Any
    """A tensor, or another composite tensor."""
    shape: Any
    dtype: Any

    def _elements(self) -> Tensor:
        """The plain tensor of stored values, inside any nested composite tensors."""
        elements: Tensor = self.values._elements() if isinstance(self.values, CompositeTensor) else self.values
        return elements

    def _with_elements(self, elements: Tensor) -> Self:
        """A composite tensor with the same indices and other stored values."""
        raise NotImplementedError

    def _validate(self) -> None:
        """Raise if its indices, which came from outside (a file, say), do not fit its shape."""
        raise NotImplementedError

    def _check_same_structure(self, derivative: Self, caller: str) -> None:
        """Raise unless `derivative` stores the same entries."""
        raise NotImplementedError

    def to_dense(self) -> Tensor:
        raise NotImplementedError


class StateDict(dict[str, Any]):
    """A module's tensors by name. A tensor that appears under several names is tied, so a file stores it once."""


class _OwnMethod(NamedTuple):
    """Replaces a static attribute that is a bound method of the node, so that a copy can bind it to itself."""

    function: Any


class _OwnWrapper(NamedTuple):
    """The same for a static attribute that wraps the node, such as ``self.fast = jit(self)``."""

    wrapper: Any


class NodeDef:
    """One node's part of a treedef: its class, its static attributes and the names of its children.

    Two are equal if all of those are.
    """

    __slots__ = ("_hash", "_key", "attributes", "kind", "names")

    def __init__(self, kind: type[PyTreeNode], static: dict[str, Any], names: tuple[str, ...]) -> None:
        self.kind, self.attributes, self.names = kind, static, names
        self._key: Any = kind, names, tuple(static), *map(hashable_key, static.values())
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is NodeDef and self._key == other._key

    def build(self, subtrees: Iterable[Any]) -> PyTreeNode:
        return _build_node(self.kind, self.attributes, dict(zip(self.names, subtrees, strict=True)))


def attributes(node: PyTreeNode) -> dict[str, Any]:
    """``vars(node)``, bypassing the attribute hook by which a running transform notices that a module is used."""
    inside: dict[str, Any] = object.__getattribute__(node, "__dict__")
    return inside


def items_of(container: Any) -> list[Any]:
    """The values of a dict, or the items of another container. It is a copy, since another thread may add one."""
    return list(container.values() if isinstance(container, dict) else container)


def holds_only_scalars(container: Any) -> bool:
    """A quick test that a container holds no tensor, layer or function. False means that it may hold one.

    Traversals use it to skip large plain data, such as a vocabulary in a module.
    """
    return not gc.is_tracked(container) or SCALAR_TYPES.issuperset(map(type, items_of(container)))


def _build_node(kind: type[PyTreeNode], static: dict[str, Any], subtrees: dict[str, Any]) -> PyTreeNode:
    node = kind._blank()
    inside = attributes(node)
    inside |= static
    for name, each in static.items():
        if type(each) in IMMUTABLE_TYPES:
            continue
        if type(each) is _OwnMethod:
            inside[name] = MethodType(each.function, node)
        elif type(each) is _OwnWrapper:
            inside[name] = rewrap_innermost(each.wrapper, node)
    inside |= subtrees
    inside["_branches"] = frozenset(subtrees)
    track(node)
    return node


def rebuild_node(node: PyTreeNode, subtrees: dict[str, Any]) -> PyTreeNode:
    """A copy of `node` with other children, given by name."""
    return _build_node(type(node), _static_attributes(node, subtrees), subtrees)


def node_children(node: PyTreeNode) -> dict[str, Any]:
    """The attributes of `node` that are its children, by name."""
    inside = vars(node).copy()  # another thread may add one
    fixed = inside.get("_branches", ())
    return {
        name: each
        for name, each in inside.items()
        if type(each) is Tensor
        or name in fixed
        or (type(each) not in IMMUTABLE_TYPES and _holds_tensors(each) and not is_wrapper_of(each, node))
    }


def is_wrapper_of(obj: Any, node: PyTreeNode) -> bool:
    return not isinstance(obj, PyTreeNode) and is_wrapped_layer(obj) and layer_in(obj) is node


def flatten_node(node: PyTreeNode) -> tuple[NodeDef, dict[str, Any]]:
    subtrees = node_children(node)
    return NodeDef(type(node), _static_attributes(node, subtrees), tuple(subtrees)), subtrees


def _static_attributes(node: PyTreeNode, subtrees: Iterable[str]) -> dict[str, Any]:
    """All of a node's attributes in their order, with None in place of each child."""
    static = vars(node) | dict.fromkeys(subtrees)
    static.pop("_branches", None)
    for name, each in static.items():
        if type(each) in IMMUTABLE_TYPES:
            continue
        if type(each) is MethodType and each.__self__ is node:
            static[name] = _OwnMethod(each.__func__)
        elif isinstance(each, list | dict):
            static[name] = _copy_containers(each if type(each) in (list, dict) else copy.copy(each))
        elif callable(each) and is_wrapper_of(each, node):
            static[name] = _OwnWrapper(each)
    return static


def _copy_containers(value: Any) -> Any:
    """Copy nested lists and dicts, so that a tensor added to the original later does not turn up in the copy."""
    if type(value) not in (list, dict):
        return value
    if holds_only_scalars(value):
        return value.copy()
    return (
        list(map(_copy_containers, value))
        if type(value) is list
        else {k: _copy_containers(x) for k, x in value.items()}
    )


def _holds_tensors(obj: Any) -> bool:
    if isinstance(obj, PyTreeNode):
        return True
    if isinstance(obj, dict | list | tuple):
        # A loop, since recursion through `any` uses the C stack, and overflowing that is fatal to Pyodide.
        for item in () if holds_only_scalars(obj) else items_of(obj):  # noqa: SIM110
            if _holds_tensors(item):
                return True
        return False
    return isinstance(obj, Tensor) or is_wrapped_layer(obj)


class _Identity:
    """Makes an unhashable static attribute hashable, by its identity."""

    def __init__(self, obj: object) -> None:
        self.thing = obj

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and self.thing is other.thing


def hashable_key(obj: Any) -> Any:
    """A key for comparing static attributes: by type and value if hashable or a container, else by identity."""
    if type(obj) in IMMUTABLE_TYPES:
        return type(obj), obj
    if isinstance(obj, dict | list | tuple | set):
        return type(obj), *map(hashable_key, obj.items() if isinstance(obj, dict) else obj)
    try:
        hash(obj)
    except TypeError:
        return _Identity(obj)
    return type(obj), obj
