"""What counts of a thing that has escaped, for each kind of thing."""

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
_FEW_ITEMS = 8  # items, which a warning can name one by one


class EscapeTraversal(Traversal):
    def _open(self, at: int) -> None:
        kind = type(thing := self._things[at])
        if kind is types.FunctionType:
            self._later(self._call, at, ())
        elif kind is types.MethodType:
            self._call_method(self._link(at, getattr, "__func__"), self._link(at, getattr, "__self__"))
        elif is_javascript(kind):
            self.hidden.doubt = name_of(self.links.links, at)
        elif issubclass(kind, enum.Enum):
            self.links.pin_identity(at)
        elif base := base_class(thing, *SCALAR_BASES):
            self.links.pin_value(at, applied, base.__repr__)
        elif issubclass(kind, io.IOBase) and not thing.readable():
            self.links.pin_identity(at)
            self.hidden.logs.append((name_of(self.links.links, at), thing))
        elif is_generator(thing):
            self.hidden.generators.append((name_of(self.links.links, at), thing))
        elif contents.is_array_like(thing, self._libraries):
            self._open_array(at)
        elif (parts := self._parts(at)) is not None:
            for part in parts:
                self._escape(part)
        elif not (classes.is_transparent(kind, self._libraries) or base_class(thing, *contents.CONTAINERS)):
            self._open_foreign(at)
        if base_class(thing, *contents.CONTAINERS):
            self._open_container(at)
        if classes.is_transparent(kind, self._libraries):
            self._open_object(at)

    def _parts(self, at: int) -> list[int] | None:
        kind = type(thing := self._things[at])
        if base := base_class(thing, *_PARTS):
            return [self._link(at, getattr, name) for name in _PARTS[base]]
        if kind in (types.BuiltinMethodType, types.MethodWrapperType):
            return [self._link(at, getattr, name) for name in ("__name__", "__self__")]
        if issubclass(kind, weakref.ref):
            return [self._link(at, applied, operator.call)]
        if kind in weakref.ProxyTypes:
            return [self._link(at, applied, _referent)]
        if kind is contextvars.ContextVar:
            return [self._link(at, applied, _VALUE)]
        return self._slot(at, "cell_contents", "", False) if kind is types.CellType else None

    def _open_array(self, at: int) -> None:
        if type(array := self._things[at]) is np.ndarray and array.dtype.hasobject:
            return self._escape(self._link(at, applied, np.ndarray.tolist))
        try:
            self.links.pin_value(at, contents.digest, None)
            self.sizes[at] = getattr(array, "nbytes", None) or sys.getsizeof(array)
        except Exception:  # it has no pickle
            self.hidden.doubt = name_of(self.links.links, at)

    def _open_container(self, at: int) -> None:
        thing = self._things[at]
        if base_class(thing, dict, *SEQUENCES):
            self._watch(at, is_whole=True)
        if contents.holds_plain_values(thing) and (len(thing) > _FEW_ITEMS or type(thing) is not dict):
            self.links.pin_value(at, contents.serialized, contents.MARSHAL_VERSION)
            self.sizes[at] = 16 * len(thing)
            return
        for part in self._items(at):
            self._escape(part)
            if not issubclass(type(self._things[part]), Tensor | PyTreeNode):
                self.sizes[at] = self.sizes.get(at, 0) + 64
        if issubclass(type(thing), collections.defaultdict):
            self._escape(self._link(at, getattr, "default_factory"))

    def _items(self, at: int) -> Iterator[int]:
        thing = self._things[at]
        if issubclass(type(thing), dict) and contents.holds_plain_values(keys := contents.keys(thing, None)):
            self.links.pin_value(at, contents.keys, None)
            yield from (self._link(at, dict.get, key, f"[{key!r}]") for key in keys)
        elif base := base_class(thing, list, tuple):
            self.links.pin_value(at, *((operator.length_hint, 0) if type(thing) is base else (applied, base.__len__)))
            yield from (self._link(at, base.__getitem__, i, f"[{i}]") for i in range(base.__len__(thing)))
        else:
            yield self._link(at, contents.items, None)

    def _open_foreign(self, at: int) -> None:
        """A library's methods may read anything in its object."""
        kind = type(thing := self._things[at])
        self._meet_library(kind.__module__)
        self.links.pin_identity(at)
        if not hasattr(kind, "__next__"):
            getattr(thing, "__dict__", None)  # CPython makes it on demand, which changes the referents
            inside = self._link(at, applied, _cached if kind is _CACHE else gc.get_referents)
            self._foreign.update([] if package_of(kind.__module__) == "collections" else [inside])
            self._escape(inside)
        elif at not in self._foreign:
            self.hidden.iterators.append((name_of(self.links.links, at), thing))

    def _open_object(self, at: int, is_all_used: bool = False) -> None:
        thing = self._things[at]
        is_class = issubclass(type(thing), type)
        kind = thing if is_class else type(thing)
        if issubclass(type(thing), types.ModuleType) and thing.__name__ in self._libraries:
            self._meet_library(thing.__name__, is_whole=True)
            return self.links.pin_identity(at)
        users = [each for each in classes.defining_classes(thing) if each.__module__ not in self._libraries]
        self._foreign.discard(at)
        for holder in map(self._class, users):
            self._watch(holder)
            self.links.pin_value(self._link(holder, getattr, "__dict__"), applied, tuple)
        used = classes.implicitly_used(kind, users)
        used -= {name for name in sorted(used & classes.seldom_called(is_class)) if self._defer(at, name, users)}
        own: Iterable[str] = ()
        fields = [FIELDS.steps[0].key] if dataclasses.is_dataclass(kind) and not is_class else []
        if not is_class and hasattr(thing, "__dict__"):
            self._watch(self._inside(at), is_whole=issubclass(kind, PyTreeNode))
            own = [name for name in vars(thing) if type(name) is str]
            used |= self._used_by_library(at, own, users)
            used |= {"__getattr__"}.intersection(own)  # a module's
            own = set(own) - classes.private_names(kind)
        for name in sorted({*own, *fields, *classes.member_names(users), *used}):
            self._owners[name].append(at)
            for path in [attribute(name)] if is_all_used or name in used else self._paths.get(name, ()):
                self._later(self._follow, at, path, 0)

    def _defer(self, at: int, name: str, users: list[type]) -> bool:
        """Leave a method for `follow_what_ran`. It gives False for one that cannot be seen to run."""
        methods = [inspect.unwrap(vars(each)[name]) for each in users if name in vars(each)]
        if any(type(each) is not types.FunctionType for each in methods):
            return False
        for each in methods:
            self._deferred[id(each.__code__)].append((at, name))
        self.hidden.is_needed = True
        return True

    def _used_by_library(self, at: int, names: Iterable[str], users: list[type]) -> set[str]:
        """The attributes of an object that the methods of its library classes may read."""
        kind = type(thing := self._things[at])
        bases = [each for each in kind.__mro__ if each not in users and not classes.is_neutral(each)]
        if any(is_ours(each.__module__) for each in bases) and not issubclass(kind, PyTreeNode | dict | tuple):
            guarded = getattr(kind, "_guarded", ())
            self._stored.update(guarded)
            self.links.pin_identity(at)
            return {name for name in names if name[:1] != "_" or name in (*guarded, "__wrapped__")}
        self.links.pin_value(self._inside(at), applied, tuple)
        if not issubclass(kind, PyTreeNode) or issubclass(kind, CompositeTensor):
            return set(names if bases else ())
        used = {*node_children(thing), *classes.names_in(bases)}
        inside = self._inside(at)
        for name, each in vars(thing).items():
            if callable(each) and any(hasattr(base, "__iter__") for base in bases):  # as a Sequential calls its items
                used.add(name)
            elif name not in used:
                self._setting(self._link(inside, dict.get, name, f".{name}"))
                if isinstance(each, dict | list | tuple):
                    self.links.pin_value(at, _child_names, None)
        return used.intersection(names)

    def _setting(self, at: int) -> None:
        if self.links.is_constant(self._things[at]):
            self.links.typed.add(at)
            self.settings.append(at)
        else:
            self.links.pin(at)


def _cached(function: Any) -> list[Any]:
    """What a cached function holds, in an order that a hit does not change."""
    return sorted(gc.get_referents(function), key=id)


def _referent(proxy: Any) -> Any:
    try:
        return proxy.__repr__.__self__
    except ReferenceError:
        return None


def _child_names(struct: PyTreeNode, _: None) -> tuple[str, ...]:
    return tuple(node_children(struct))
