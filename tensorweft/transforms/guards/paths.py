"""Following an access path through live objects, as Python would, but without running any of their code."""

import collections
import importlib.util
import operator
import types

import numpy as np

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.guards import classes, contents
from tensorweft.transforms.guards.bytecode import ANY, CALL, LENGTH, AccessPath, attribute
from tensorweft.transforms.guards.traversal import FIELDS, REFLECTIVE_NAMES, Traversal

_APPENDING = ("append", "extend")


class PathTraversal(Traversal):
    def _follow(self, at: int, path: AccessPath, start: int) -> None:
        if start == len(path.steps):
            return self._escape(at)
        if path.steps[start] == CALL:
            return self._escape(at) if callable(self._objects[at]) else None
        obj, (is_attribute, key) = self._objects[at := self.sources.guard(at)], path.steps[start]
        kind, is_last = type(obj), start == len(path.steps) - 1
        is_store, ends = path.is_store and is_last, []
        if at in self.sources.constants or issubclass(kind, Tensor):
            self._escape(at)
            if kind is types.ModuleType and is_attribute:
                self._note_constant(getattr(obj, key, None))
        elif path.steps[start] == LENGTH:
            if kind in (*contents.CONTAINERS, np.ndarray):
                self.sources.guard_value(at, operator.length_hint, 0)
                self._indexed.add(at)
            else:
                self._escape(at)
        elif path == FIELDS:
            self._enqueue(self._expand_object, at, True)
        elif path.steps[start] == ANY and classes.has_listable_attributes(kind, self._libraries):
            self._escape(at)
            self._enqueue(self._expand_object, at, True)
        elif not is_attribute and (kind is dict or (kind is collections.defaultdict and key in obj)):
            ends = self._entry(at, at, key, f"[{key!r}]", is_store)
        elif not (is_attribute or is_store) and kind in (list, tuple) and key in range(-len(obj), len(obj)):
            ends = [self._source(at, kind.__getitem__, key, f"[{key}]")]
            self._indexed.add(at)
        elif is_attribute and kind in (list, collections.deque) and key in _APPENDING and at not in self._foreign:
            self.mutations.watch_appends(at)
        elif is_attribute and kind is np.ndarray and key in ("shape", "ndim", "size", "dtype") and not is_store:
            self.sources.guard_value(at, getattr, key)
        elif is_attribute and key != ANY.key and classes.is_transparent(kind, self._libraries):
            ends = self._attribute(at, key, is_store)
        else:
            self._escape(at)
            self._unrooted.update(path.suffixes(start))
        for end in ends:
            self._enqueue(self._follow, end, path, start + 1)

    def _attribute(self, at: int, name: str, is_store: bool) -> list[int]:
        """The sources of what an attribute of an object may be. Methods and properties are visited here instead."""
        obj, ends, is_overridden = self._objects[at], [], False
        is_class = issubclass(kind := type(obj), type)
        if name == "__class__":
            return [self._class(kind)]
        if name == "__dict__":
            return [self._source(at, getattr, name)]
        if issubclass(kind, types.ModuleType):
            self._note_library(obj.__name__)
            _load_lazy_submodule(obj, name)
            if name not in vars(obj) and "__getattr__" in vars(obj):
                self._computed.add(name)
                self._escape(at)
        if not is_class and hasattr(obj, "__dict__"):
            inside = self._instance_dict(at)
            ends = self._entry(inside, inside, name, f".{name}", is_store)
        for each in classes.defining_classes(obj):
            if each.__module__ not in self._libraries:
                ends += self._member(at, each, name, is_store)
                is_overridden |= name in vars(each)
                for hook in vars(each).keys() & classes.HOOKS[is_store] if each in kind.__mro__ else ():
                    self._computed.add(name)
                    self._member(at, each, hook, False)
            elif (may_forward := classes.intercepts(each, is_store)) or name in vars(each):
                if not is_overridden if name in REFLECTIVE_NAMES else may_forward:
                    self._unrooted.add(attribute(name, is_store))
                self._computed.add(name)
                self._escape(at)
        return ends

    def _member(self, at: int, kind: type, name: str, is_store: bool) -> list[int]:
        """The part of `_attribute` for what the one class `kind` defines."""
        if name in classes.HOOKS[True] and getattr(vars(kind).get("__dataclass_params__"), "frozen", False):
            return []  # a frozen dataclass's hooks only raise
        obj, holder = self._objects[at], self._class(kind)
        is_class = kind not in type(obj).__mro__
        members = self._source(holder, getattr, "__dict__")
        for end in self._entry(holder, members, name, f".{name}", is_store and is_class):
            member = type(self._objects[end])
            if member is classmethod:
                self._visit_method(self._source(end, getattr, "__func__"), at if is_class else self._class(type(obj)))
            elif member is staticmethod:
                return [self._source(end, getattr, "__func__")]
            elif is_class or not hasattr(member, "__get__"):
                return [end]
            elif member is types.MemberDescriptorType:
                return self._slot(at, name, f".{name}", is_store)
            elif member is property:
                self._computed.add(name)
                for part in ("fset", "fdel") if is_store else ("fget",):
                    self._visit_method(self._source(end, getattr, part), at)
            else:
                self._stored.update([] if member is types.FunctionType else [name])  # a cached property stores it
                self._visit_method(end, at)
        return []


def _load_lazy_submodule(package: types.ModuleType, name: str) -> None:
    """Import a lazy submodule such as ``np.random`` now, or the function would load it during the trace."""
    is_lazy = name not in vars(package) and vars(package).keys() >= {"__getattr__", "__path__"}
    if is_lazy and importlib.util.find_spec(part := f"{package.__name__}.{name}"):
        importlib.import_module(part)
