"""Guarding an object that has escaped: one that the code uses as a whole, so that any part of it may be read.

What has to be guarded depends on the kind of object: a container's items, an array's hash, a function's code.
"""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import inspect
import io
import operator
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.guards import classes, contents
from tensorweft.transforms.guards.bytecode import attribute
from tensorweft.transforms.guards.libraries import SCALAR_BASES, is_javascript, is_ours, package_of
from tensorweft.transforms.guards.mutations import SEQUENCES, base_class
from tensorweft.transforms.guards.sources import applied, name_of
from tensorweft.transforms.guards.traversal import FIELDS, Traversal
from tensorweft.transforms.guards.unguarded import is_generator
from tensorweft.transforms.pytree.nodes import CompositeTensor, PyTreeNode, node_children

_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
}
_VALUE = operator.methodcaller("get", None)  # of a context variable
_CACHE = type(functools.cache(len))
_FEW_ITEMS = 8  # a dict this small is guarded item by item, so that a warning can name the item


class EscapeTraversal(Traversal):
    def _expand(self, at: int) -> None:
        kind = type(obj := self._objects[at])
        if kind is types.FunctionType:
            self._enqueue(self._visit_function, at, ())
        elif kind is types.MethodType:
            self._visit_method(self._source(at, getattr, "__func__"), self._source(at, getattr, "__self__"))
        elif is_javascript(kind):
            self.unguarded.unguardable = name_of(self.sources.entries, at)
        elif issubclass(kind, enum.Enum):
            self.sources.guard_identity(at)
        elif base := base_class(obj, *SCALAR_BASES):
            self.sources.guard_value(at, applied, base.__repr__)
        elif issubclass(kind, io.IOBase) and not obj.readable():
            self.sources.guard_identity(at)
            self.unguarded.logs.append((name_of(self.sources.entries, at), obj))
        elif is_generator(obj):
            self.unguarded.generators.append((name_of(self.sources.entries, at), obj))
        elif contents.is_array_like(obj, self._libraries):
            self._expand_array(at)
        elif (parts := self._parts(at)) is not None:
            for part in parts:
                self._escape(part)
        elif not (classes.is_transparent(kind, self._libraries) or base_class(obj, *contents.CONTAINERS)):
            self._expand_foreign(at)
        if base_class(obj, *contents.CONTAINERS):
            self._expand_container(at)
        if classes.is_transparent(kind, self._libraries):
            self._expand_object(at)

    def _parts(self, at: int) -> list[int] | None:
        """The sources of what a partial, a property, a weak reference or the like wraps. None for other objects."""
        kind = type(obj := self._objects[at])
        if base := base_class(obj, *_PARTS):
            return [self._source(at, getattr, name) for name in _PARTS[base]]
        if kind in (types.BuiltinMethodType, types.MethodWrapperType):
            return [self._source(at, getattr, name) for name in ("__name__", "__self__")]
        if issubclass(kind, weakref.ref):
            return [self._source(at, applied, operator.call)]
        if kind in weakref.ProxyTypes:
            return [self._source(at, applied, _referent)]
        if kind is contextvars.ContextVar:
            return [self._source(at, applied, _VALUE)]
        return self._slot(at, "cell_contents", "", False) if kind is types.CellType else None

    def _expand_array(self, at: int) -> None:
        if type(array := self._objects[at]) is np.ndarray and array.dtype.hasobject:
            return self._escape(self._source(at, applied, np.ndarray.tolist))
        try:
            self.sources.guard_value(at, contents.digest, None)
            self.sizes[at] = getattr(array, "nbytes", None) or sys.getsizeof(array)
        except Exception:  # it cannot be pickled
            self.unguarded.unguardable = name_of(self.sources.entries, at)

    def _expand_container(self, at: int) -> None:
        obj = self._objects[at]
        if base_class(obj, dict, *SEQUENCES):
            self._watch(at, is_whole=True)
        if contents.holds_plain_values(obj) and (len(obj) > _FEW_ITEMS or type(obj) is not dict):
            self.sources.guard_value(at, contents.serialized, contents.MARSHAL_VERSION)
            self.sizes[at] = 16 * len(obj)
            return
        for part in self._items(at):
            self._escape(part)
            if not issubclass(type(self._objects[part]), Tensor | PyTreeNode):
                self.sizes[at] = self.sizes.get(at, 0) + 64
        if issubclass(type(obj), collections.defaultdict):
            self._escape(self._source(at, getattr, "default_factory"))

    def _items(self, at: int) -> Iterator[int]:
        obj = self._objects[at]
        if issubclass(type(obj), dict) and contents.holds_plain_values(keys := contents.keys(obj, None)):
            self.sources.guard_value(at, contents.keys, None)
            yield from (self._source(at, dict.get, key, f"[{key!r}]") for key in keys)
        elif base := base_class(obj, list, tuple):
            self.sources.guard_value(at, *((operator.length_hint, 0) if type(obj) is base else (applied, base.__len__)))
            yield from (self._source(at, base.__getitem__, i, f"[{i}]") for i in range(base.__len__(obj)))
        else:
            yield self._source(at, contents.items, None)

    def _expand_foreign(self, at: int) -> None:
        """Guard a library's object by identity, and all that it refers to, since its methods may read any of that."""
        kind = type(obj := self._objects[at])
        self._note_library(kind.__module__)
        self.sources.guard_identity(at)
        if not hasattr(kind, "__next__"):
            getattr(obj, "__dict__", None)  # CPython makes it on demand, which changes the referents
            inside = self._source(at, applied, _cached if kind is _CACHE else gc.get_referents)
            self._foreign.update([] if package_of(kind.__module__) == "collections" else [inside])
            self._escape(inside)
        elif at not in self._foreign:
            self.unguarded.iterators.append((name_of(self.sources.entries, at), obj))

    def _expand_object(self, at: int, is_all_used: bool = False) -> None:
        obj = self._objects[at]
        is_class = issubclass(type(obj), type)
        kind = obj if is_class else type(obj)
        if issubclass(type(obj), types.ModuleType) and obj.__name__ in self._libraries:
            self._note_library(obj.__name__, is_whole=True)
            return self.sources.guard_identity(at)
        users = [each for each in classes.defining_classes(obj) if each.__module__ not in self._libraries]
        self._foreign.discard(at)
        for holder in map(self._class, users):
            self._watch(holder)
            self.sources.guard_value(self._source(holder, getattr, "__dict__"), applied, tuple)
        used = classes.implicitly_used(kind, users)
        used -= {name for name in sorted(used & classes.seldom_called(is_class)) if self._defer(at, name, users)}
        own: Iterable[str] = ()
        fields = [FIELDS.steps[0].key] if dataclasses.is_dataclass(kind) and not is_class else []
        if not is_class and hasattr(obj, "__dict__"):
            self._watch(self._instance_dict(at), is_whole=issubclass(kind, PyTreeNode))
            own = [name for name in vars(obj) if type(name) is str]
            used |= self._used_by_library(at, own, users)
            used |= {"__getattr__"}.intersection(own)  # a Python module's lazy attributes
            own = set(own) - classes.private_names(kind)
        for name in sorted({*own, *fields, *classes.member_names(users), *used}):
            self._owners[name].append(at)
            for path in [attribute(name)] if is_all_used or name in used else self._paths.get(name, ()):
                self._enqueue(self._follow, at, path, 0)

    def _defer(self, at: int, name: str, users: list[type]) -> bool:
        """Put a method off until `follow_what_ran`. Return False if the profiler could not see whether it runs."""
        methods = [inspect.unwrap(vars(each)[name]) for each in users if name in vars(each)]
        if any(type(each) is not types.FunctionType for each in methods):
            return False
        for each in methods:
            self._deferred[id(each.__code__)].append((at, name))
        self.unguarded.needs_profiler = True
        return True

    def _used_by_library(self, at: int, names: Iterable[str], users: list[type]) -> set[str]:
        """The attributes of an object that the methods of its library base classes may read.

        Our own objects with private state, such as optimizers, are guarded by their identity, their public attributes,
        and the private ones that their class lists in `_guarded`.
        """
        kind = type(obj := self._objects[at])
        bases = [each for each in kind.__mro__ if each not in users and not classes.is_neutral(each)]
        if any(is_ours(each.__module__) for each in bases) and not issubclass(kind, PyTreeNode | dict | tuple):
            guarded = getattr(kind, "_guarded", ())
            self._stored.update(guarded)
            self.sources.guard_identity(at)
            return {name for name in names if name[:1] != "_" or name in (*guarded, "__wrapped__")}
        self.sources.guard_value(self._instance_dict(at), applied, tuple)
        if not issubclass(kind, PyTreeNode) or issubclass(kind, CompositeTensor):
            return set(names if bases else ())
        used = {*node_children(obj), *classes.names_in(bases)}
        inside = self._instance_dict(at)
        for name, each in vars(obj).items():
            if callable(each) and any(hasattr(base, "__iter__") for base in bases):  # as a Sequential calls its items
                used.add(name)
            elif name not in used:
                self._static_attribute(self._source(inside, dict.get, name, f".{name}"))
                if isinstance(each, dict | list | tuple):
                    self.sources.guard_value(at, _child_names, None)
        return used.intersection(names)

    def _static_attribute(self, at: int) -> None:
        """Guard an attribute of a module that no code names. For a constant, only its type is guarded for now."""
        if self.sources.is_constant(self._objects[at]):
            self.sources.typed.add(at)
            self.static_attributes.append(at)
        else:
            self.sources.guard(at)


def _cached(function: Any) -> list[Any]:
    """What a function under `functools.cache` refers to, in an order that a cache hit does not change."""
    return sorted(gc.get_referents(function), key=id)


def _referent(proxy: Any) -> Any:
    try:
        return proxy.__repr__.__self__
    except ReferenceError:
        return None


def _child_names(node: PyTreeNode, _: None) -> tuple[str, ...]:
    return tuple(node_children(node))
