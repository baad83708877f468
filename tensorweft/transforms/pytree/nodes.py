"""Objects that are trees, as the modules of a network are."""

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
"""The types of the settings that cannot change, and that no walk looks into."""

CAPACITY: ContextVar[int | None] = ContextVar("tensorweft_capacity", default=None)
"""The most entries that a trace pads a composite to."""

RESTORE_LISTENERS: list[Callable[["PyTreeNode"], None]] = []
"""Each is told of every struct that has been unpickled or copied."""


class PyTreeNode:
    """Its attributes that hold tensors or structs, bare or in containers, are branches. The others are settings."""

    _branches: frozenset[str] = frozenset()
    """In a mapped copy, whose leaves may be anything."""
    _constants: frozenset[str] = frozenset()
    """The branches that have no gradient."""

    @classmethod
    def _blank(cls) -> Self:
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
    """A struct that stands for one tensor, as a sparse one does: its `values`, and integers that say where they lie."""

    values: Any
    """A tensor, or another composite."""
    shape: Any
    dtype: Any

    def _elements(self) -> Tensor:
        elements: Tensor = self.values._elements() if isinstance(self.values, CompositeTensor) else self.values
        return elements

    def _with_elements(self, elements: Tensor) -> Self:
        raise NotImplementedError

    def _validate(self) -> None:
        """Raise if its integers, which came from outside, do not suit its shape."""
        raise NotImplementedError

    def _check_same_structure(self, derivative: Self, caller: str) -> None:
        raise NotImplementedError

    def to_dense(self) -> Tensor:
        raise NotImplementedError


class StateDict(dict[str, Any]):
    """A struct's tensors by name. One that has several names is tied, so a file holds it once."""


class _OwnMethod(NamedTuple):
    """Stands for a setting that is a method of the struct itself, which a copy must have of itself."""

    function: Any


class _OwnWrapper(NamedTuple):
    """Likewise for one such as ``jit(self)``."""

    wrapper: Any


class NodeDef:
    """All of a struct but its branches. Forms are equal if the class, the settings and the branches' names are."""

    __slots__ = ("_hash", "_key", "attributes", "kind", "names")

    def __init__(self, kind: type[PyTreeNode], settings: dict[str, Any], names: tuple[str, ...]) -> None:
        self.kind, self.attributes, self.names = kind, settings, names
        self._key: Any = kind, names, tuple(settings), *map(hashable_key, settings.values())
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is NodeDef and self._key == other._key

    def build(self, branches: Iterable[Any]) -> PyTreeNode:
        return _build_node(self.kind, self.attributes, dict(zip(self.names, branches, strict=True)))


def attributes(struct: PyTreeNode) -> dict[str, Any]:
    """`vars`, such that a running transform does not take the struct to be in use."""
    inside: dict[str, Any] = object.__getattribute__(struct, "__dict__")
    return inside


def items_of(container: Any) -> list[Any]:
    """The values of a dict, or the items of another container. They are copied, since another thread may add one."""
    return list(container.values() if isinstance(container, dict) else container)


def holds_only_scalars(container: Any) -> bool:
    """Whether it surely holds no tensor, layer or function. This spares the walks a module's vocabulary, say."""
    return not gc.is_tracked(container) or SCALAR_TYPES.issuperset(map(type, items_of(container)))


def _build_node(kind: type[PyTreeNode], settings: dict[str, Any], branches: dict[str, Any]) -> PyTreeNode:
    struct = kind._blank()
    inside = attributes(struct)
    inside |= settings
    for name, each in settings.items():
        if type(each) in IMMUTABLE_TYPES:
            continue
        if type(each) is _OwnMethod:
            inside[name] = MethodType(each.function, struct)
        elif type(each) is _OwnWrapper:
            inside[name] = rewrap_innermost(each.wrapper, struct)
    inside |= branches
    inside["_branches"] = frozenset(branches)
    track(struct)
    return struct


def rebuild_node(struct: PyTreeNode, branches: dict[str, Any]) -> PyTreeNode:
    """A copy with other branches."""
    return _build_node(type(struct), _static_attributes(struct, branches), branches)


def node_children(struct: PyTreeNode) -> dict[str, Any]:
    inside = vars(struct).copy()  # another thread may add one
    fixed = inside.get("_branches", ())
    return {
        name: each
        for name, each in inside.items()
        if type(each) is Tensor
        or name in fixed
        or (type(each) not in IMMUTABLE_TYPES and _holds_tensors(each) and not is_wrapper_of(each, struct))
    }


def is_wrapper_of(thing: Any, struct: PyTreeNode) -> bool:
    return not isinstance(thing, PyTreeNode) and is_wrapped_layer(thing) and layer_in(thing) is struct


def flatten_node(struct: PyTreeNode) -> tuple[NodeDef, dict[str, Any]]:
    branches = node_children(struct)
    return NodeDef(type(struct), _static_attributes(struct, branches), tuple(branches)), branches


def _static_attributes(struct: PyTreeNode, branches: Iterable[str]) -> dict[str, Any]:
    """All attributes in order, with None for the branches."""
    settings = vars(struct) | dict.fromkeys(branches)
    settings.pop("_branches", None)
    for name, each in settings.items():
        if type(each) in IMMUTABLE_TYPES:
            continue
        if type(each) is MethodType and each.__self__ is struct:
            settings[name] = _OwnMethod(each.__func__)
        elif isinstance(each, list | dict):
            settings[name] = _copy_containers(each if type(each) in (list, dict) else copy.copy(each))
        elif callable(each) and is_wrapper_of(each, struct):
            settings[name] = _OwnWrapper(each)
    return settings


def _copy_containers(setting: Any) -> Any:
    """A list that gets a tensor later must not change the structure of a copy."""
    if type(setting) not in (list, dict):
        return setting
    if holds_only_scalars(setting):
        return setting.copy()
    return (
        list(map(_copy_containers, setting))
        if type(setting) is list
        else {k: _copy_containers(x) for k, x in setting.items()}
    )


def _holds_tensors(thing: Any) -> bool:
    if isinstance(thing, PyTreeNode):
        return True
    if isinstance(thing, dict | list | tuple):
        return not holds_only_scalars(thing) and any(map(_holds_tensors, items_of(thing)))
    return isinstance(thing, Tensor) or is_wrapped_layer(thing)


class _Identity:
    """Stands for a setting that has no hash."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and self.thing is other.thing


def hashable_key(thing: Any) -> Any:
    if type(thing) in IMMUTABLE_TYPES:
        return type(thing), thing
    if isinstance(thing, dict | list | tuple | set):
        return type(thing), *map(hashable_key, thing.items() if isinstance(thing, dict) else thing)
    try:
        hash(thing)
    except TypeError:
        return _Identity(thing)
    return type(thing), thing
