"""Refusing unregistered layers and weights: those that a module holds in a closure, a dataclass or another object.

    hidden = nn.Linear(4, 4)
    self.block = lambda x: hidden(x)   # a TypeError

They are not in the module's pytree, so they would silently be left out of its gradient, `state_dict`, `to` and `eval`.
"""

import argparse
import collections
import dataclasses
import dis
import functools
import gc
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.views import base_of
from tensorweft.transforms.guards.bytecode import codes_within
from tensorweft.transforms.guards.libraries import is_ours, package_of
from tensorweft.transforms.modules.journal import is_users_object
from tensorweft.transforms.modules.parents import ParentIndex, tensors_and_nodes
from tensorweft.transforms.pytree.nodes import SCALAR_TYPES, PyTreeNode, attributes, holds_only_scalars, items_of
from tensorweft.transforms.pytree.wrappers import Wrapper, is_wrapped_layer, layer_in, unwrap_once

_INERT = SCALAR_TYPES | {Tensor}
_BOOKKEEPING = {"_branches", "_buffers", "_constants", "_functions", "_late", "_listed", "_unsaved"}
_FUNCTIONS = types.FunctionType, types.MethodType, functools.partial
_RECORDS = {"argparse", "queue", "types"}
"""The standard library's modules whose objects just store what they are given."""
_OPAQUE_PACKAGES = {*sys.stdlib_module_names, "jax", "jaxlib", "numpy", "tensorweft", "torch"} - _RECORDS
# Py_TPFLAGS_HEAPTYPE, in a class's `__flags__`
_DEFINED_IN_PYTHON = 1 << 9


def check_assignment(module: PyTreeNode, name: str, value: Any) -> None:
    """Raise if `value` certainly holds an unregistered layer.

    A layer that may yet become a parent of `module` is left for `check_registered` to judge.
    """
    if type(value) in _INERT or issubclass(type(value), PyTreeNode):
        return
    visible = {id(module), *map(id, tensors_and_nodes(value))}
    layers = [x for x in _reachable(value, _referents) if id(x) not in visible and layer_in(x) is not None]
    if not layers:
        return
    own = _Inventory([value, *(x for key, x in attributes(module).items() if key != name)])
    stored = {id(x) for x in _reachable(value, lambda x: () if callable(x) else _referents(x))}
    for layer in layers:
        is_sure = is_builtin_layer(layer) or (id(layer) in stored and not _is_under_construction(layer))
        if is_sure and own.misses(layer, module) and all(each is module for each in ParentIndex().direct(layer)):
            _refuse(module, name, layer)


def check_tensors(module: PyTreeNode, name: str, value: Any) -> None:
    """Raise if `value` keeps float tensors in objects or partial functions, and no module has registered them."""
    visible = set(map(id, tensors_and_nodes([value, attributes(module)])))
    # Skip an object that refers back to the module, such as a trainer: its tensors are its own, not the module's.
    found = _reachable(value, lambda x: () if any(each is module for each in _fields(x)) else _fields(x))
    floats = [x for x in found if type(x) is Tensor and id(x) not in visible and x.dtype.kind == "f"]
    holders = ParentIndex() if floats else None
    for x in floats:
        if holders and not (holders.direct(x) or holders.direct(base_of(x))):
            message = (
                f"{name!r} keeps float tensors (one of shape {x.shape}) in a {type(value).__name__}, where they are "
                "neither trained nor saved. Assign them to the module first, with register_buffer if they are no "
                "parameters, or keep them in a dict, a list or another Module."
            )
            raise invalid(TypeError, message, type(module).__name__)


def check_registered(tree: Any) -> None:
    """Raise if a module in `tree` refers to a layer that is neither in `tree` nor in the model around it."""
    if type(tree) is Tensor:
        return
    own = _Inventory(tree)
    originals = [each for each in own.nodes.values() if "_branches" not in attributes(each)]
    for node in originals:
        node._check_contents()
    classes = {type(each): each for each in originals if not type(each).__module__.startswith("tensorweft.")}
    shared = [(x, *item) for kind, x in classes.items() for item in _class_layers(kind) if item[0] not in attributes(x)]
    for holder, name, obj in own.objects + shared:
        for layer in _reachable(obj, _referents):
            if layer_in(layer) is not None and own.misses(layer, holder) and not _is_under_construction(layer):
                around = _Inventory(list(ParentIndex().outermost(holder).values()))
                if around.misses(layer, holder):
                    _refuse(holder, name, layer)


def has_opaque_attributes(module: PyTreeNode) -> bool:
    """Whether the module's own attributes hold any object in which a layer could be hidden."""
    own = [x for name, x in attributes(module).items() if type(x) not in _INERT and name not in _BOOKKEEPING]
    return any(_Inventory(x, module).objects for x in own if not issubclass(type(x), PyTreeNode))


def _is_under_construction(layer: PyTreeNode) -> bool:
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is layer):
        frame = frame.f_back
    return bool(frame)


def _class_layers(kind: type) -> Iterator[tuple[str, Any]]:
    for each in kind.__mro__:
        if each is not object and not each.__module__.startswith("tensorweft."):
            yield from ((name, x) for name, x in vars(each).items() if issubclass(type(x), PyTreeNode))


def is_builtin_layer(layer: PyTreeNode) -> bool:
    """Whether it is one of our layers, such as `Linear`, rather than a container or a model of the user's."""
    package, _, file = type(layer).__module__.rpartition(".")
    return package == "tensorweft.nn" and file not in ("_containers", "_module")


def callable_attributes(tree: Any) -> list[tuple[PyTreeNode, str]]:
    """Each module and attribute name in `tree` that holds a function or another callable object."""
    return [(holder, name) for holder, name, obj in _Inventory(tree).objects if callable(obj)]


def _refuse(module: PyTreeNode, name: str, layer: PyTreeNode) -> NoReturn:
    message = (
        f"{name!r} refers to a {type(layer).__name__} that is no part of the model, and would be left out of training, "
        "state_dict, to and eval. Assign that layer to an attribute first, or keep it in a list, a tuple or a dict. "
        "To leave it out, keep a weakref.ref to it."
    )
    raise invalid(TypeError, message, type(module).__name__)


class _Inventory:
    """What a pytree holds: its `nodes`, its `tensors`, and the other `objects` in its modules.

    Each of those objects is listed with its module and the name of its attribute.
    """

    def __init__(self, tree: Any, holder: Any = None) -> None:
        self.nodes: dict[int, PyTreeNode] = {}
        self.objects: list[tuple[PyTreeNode, str, Any]] = []
        self._tree = tree
        pending: list[tuple[Any, str, Any]] = [(holder, "", tree)]
        seen = set()
        while pending:
            holder, name, obj = pending.pop()
            if (place := id(obj) if issubclass(type(obj), PyTreeNode) else (id(holder), name, id(obj))) in seen:
                continue
            seen.add(place)
            if issubclass(kind := type(obj), PyTreeNode):
                self.nodes[id(obj)] = obj
                # The static attributes of a copy, such as a gradient, refer to its original's layers. Skip them.
                holder = None if "_branches" in (inside := attributes(obj)) else obj
                pending += [
                    (holder, key, x) for key, x in inside.items() if type(x) not in _INERT and key not in _BOOKKEEPING
                ]
            elif issubclass(kind, dict | list | tuple):
                pending += [(holder, name, x) for x in ([] if holds_only_scalars(obj) else _non_inert(items_of(obj)))]
            elif is_wrapped_layer(obj):
                pending.append((holder, name, unwrap_once(obj)))
                if holder is not None and kind is functools.partial:
                    self.objects.append((holder, name, (obj.args, obj.keywords)))
            elif holder is not None and not issubclass(kind, Tensor):
                self.objects.append((holder, name, obj))

    @functools.cached_property
    def tensors(self) -> set[int]:
        found = tensors_and_nodes([self._tree, *map(attributes, self.nodes.values())])
        return {id(x) for x in found if isinstance(x, Tensor)}

    def misses(self, layer: PyTreeNode, holder: PyTreeNode) -> bool:
        """Whether leaving `layer` out of this pytree loses something: its tensors, or its training mode.

        It does not if `layer` is a parent of `holder`, the module that refers to it.
        """
        if id(layer) in self.nodes or id(holder) in (other := _Inventory(layer)).nodes:
            return False
        others = [x for key, x in other.nodes.items() if key not in self.nodes]
        return bool(other.tensors - self.tensors) or any(map(_uses_training_mode, others))


def _uses_training_mode(layer: PyTreeNode) -> bool:
    code = getattr(getattr(type(layer), "forward", None), "__code__", None)
    return code is not None and "training" in code.co_names


def _non_inert(items: list[Any]) -> list[Any]:
    """The objects that may hold a layer: all but scalars and tensors."""
    return [x for x in items if type(x) not in _INERT]


def _fields(obj: Any) -> Iterable[Any]:
    """What a container, a partial function or a user's object holds. Not closures: their tensors are constants."""
    if issubclass(kind := type(obj), dict | list | tuple | collections.deque):
        return () if holds_only_scalars(obj) else items_of(obj)
    if issubclass(kind, functools.partial):
        return [obj.func, *obj.args, *obj.keywords.values()]
    if issubclass(kind, Wrapper):
        return [unwrap_once(obj)]
    is_record = kind in (types.SimpleNamespace, argparse.Namespace) or dataclasses.is_dataclass(kind)
    if is_record or is_users_object(obj):
        return [*getattr(obj, "__dict__", {}).values(), *gc.get_referents(obj)]  # the latter has the slots
    return ()


def _referents(obj: Any) -> Iterable[Any]:
    """What `obj` refers to. Weak references and libraries' objects, such as loggers, count as referring to nothing."""
    kind = type(obj)
    if kind is types.FunctionType:
        return _variables(obj)
    if kind is np.ndarray:
        return obj.ravel().tolist() if obj.dtype.hasobject else ()
    if issubclass(kind, type | types.ModuleType) or (kind in (dict, list, tuple) and holds_only_scalars(obj)):
        return ()
    package = package_of(kind.__module__)
    is_open = package not in _OPAQUE_PACKAGES or (package == "builtins" and kind.__flags__ & _DEFINED_IN_PYTHON)
    if is_open or issubclass(kind, (Collection, types.CellType, *_FUNCTIONS)):
        return _non_inert(gc.get_referents(obj))
    return [getattr(obj, "__dict__", {}).get("__wrapped__")] if package == "tensorweft" else ()


def _variables(function: types.FunctionType) -> list[Any]:
    """A function's closure, defaults and attributes, and the globals that it names.

    Global functions are left out: what they use belongs to the program, not to the model.
    """
    scope = function.__globals__
    if is_ours(scope.get("__name__")):
        return [vars(function).get("__wrapped__")]
    named = [x for name in _global_names(function.__code__) if type(x := scope.get(name)) is not types.FunctionType]
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function), *named]


@functools.lru_cache(256)
def _global_names(code: types.CodeType) -> frozenset[str]:
    instructions = (each for inner_code in codes_within(code) for each in dis.get_instructions(inner_code))
    return frozenset(each.argval for each in instructions if each.opname == "LOAD_GLOBAL")


def _reachable(start: Any, parts: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """The nodes and tensors that `start` leads to through `parts`. It does not look inside the nodes."""
    pending, seen = [start], {}
    while pending:
        if id(obj := pending.pop()) not in seen:
            seen[id(obj)] = obj
            if issubclass(type(obj), PyTreeNode | Tensor):
                yield obj
            else:
                pending += parts(obj)
