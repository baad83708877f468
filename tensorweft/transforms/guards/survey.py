"""Following the names that a function uses through the live objects, to all that it could read or change.

Along a path such as ``self.config.rate`` only those attributes count, so a counter beside them can change freely. What
a path ends at *escapes* into an expression. Then all its items count, and it may be the unknown object at which any
other path starts.
"""

import builtins
import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import importlib.util
import inspect
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.guards import classes, contents
from tensorweft.transforms.guards.bytecode import ANY, CALL, LENGTH, Path, Use, attribute, codes_within, uses_of
from tensorweft.transforms.guards.hidden_state import HiddenState, is_generator
from tensorweft.transforms.guards.libraries import SCALARS, is_javascript, is_ours, package_of
from tensorweft.transforms.guards.links import Getter, Links, applied, given, name_of
from tensorweft.transforms.guards.mutations import SEQUENCES, Mutations, base_class
from tensorweft.transforms.structs import Composite, Struct, branches_of

_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
}
# With any of these in the code, no attribute can be ruled out by its name.
_REFLECTIVE_NAMES = {ANY.key, "__dict__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__"}
_REFLECTIVE_FUNCTIONS = [getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter, operator.methodcaller]
_REFLECTIVE_PACKAGES = {"attr", "copy", "inspect", "pickle", "_pickle"}
_FIELDS = attribute("__dataclass_fields__")  # the path to all the attributes of a dataclass
_APPENDING = ("append", "extend")
_VALUE = operator.methodcaller("get", None)  # of a context variable
_CACHE = type(functools.cache(len))
_FEW = 8  # items, which a warning can name one by one


class Survey:
    """Take one before a call of `function`. `names` has the parameter, or else a description, for each argument.

    `kinds` are the classes of the containers among its other arguments.
    """

    def __init__(
        self, function: Any, arguments: Sequence[Any] = (), names: Sequence[str] = (), kinds: Iterable[type] = ()
    ) -> None:
        self.links = Links([function, *arguments], [getattr(function, "__name__", type(function).__name__), *names])
        self.hidden, self.mutations = HiddenState(), Mutations(self.links)
        self.settings: list[int] = []
        """The constants in modules that no code names. They matter only if the function returns a copy of a module."""
        self.sizes: dict[int, int] = {}
        """What each call has to compare, by position, as the bytes that take as long to hash."""
        self._things, self._libraries = self.links.things, self.links.libraries
        self._pending: collections.deque[Any] = collections.deque()
        self._done: set[Any] = set()
        self._stored = self.mutations.stored
        self._computed: set[str] = set()
        """The attributes that a property or the like may give."""
        self._beyond: dict[Any, set[Path]] = collections.defaultdict(set)
        """What follows each name on a path. If that is stored or computed, it starts at an unknown object."""
        self._unrooted: set[Path] = set()
        """The paths from unknown objects that have just been found."""
        self._paths: dict[str, list[Path]] = collections.defaultdict(list)
        """Those that are being followed, by their first attributes."""
        self._owners: dict[str, list[int]] = collections.defaultdict(list)
        """The objects that have escaped, by the names of their attributes."""
        self._foreign: set[int] = set()
        """What lies within a library's object."""
        self._indexed: set[int] = set()
        self._deferred: dict[int, list[tuple[int, str]]] = collections.defaultdict(list)
        """Objects and their methods that count only if they run, by the ids of the methods' code."""

        parameters: Sequence[str] = ()
        if type(function) is types.FunctionType and not vars(function):  # a wrapper has another's signature
            code = function.__code__
            parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            bound = tuple((name, at) for at, name in enumerate(names, 2) if name in parameters)
            self._later(self._call, self.links.pin(1), bound)
        else:
            self._escape(1)
        for at, name in enumerate(names, 2):
            (self.links.pin if name in parameters else self._escape)(at)
        for kind in kinds:
            if kind.__module__ not in self._libraries:
                self._escape(self._class(kind))
        self._finish()

    def follow_what_ran(self) -> None:
        """After the call, once its edits are undone."""
        while ran := self.hidden.ran & self._deferred.keys():
            for at, name in [each for code in sorted(ran) for each in self._deferred.pop(code)]:
                self._later(self._follow, at, attribute(name), 0)
            self._finish()

    def _finish(self) -> None:
        while self._pending:
            while self._pending:
                method, *rest = self._pending.popleft()
                method(self, *rest)
            self._follow_unrooted()

    def tensors(self) -> list[Tensor]:
        return [self._things[at] for at in self.links.tensors]

    def _later(self, method: Any, *arguments: Any) -> None:
        """A queue, so that no depth is too great."""
        if (task := (method.__func__, *arguments)) not in self._done:
            self._done.add(task)
            self._pending.append(task)

    def _link(self, parent: int, get: Getter, key: Any, label: str = "") -> int:
        if parent not in self._foreign:
            return self.links.add(parent, get, key, label)
        self._foreign.add(at := self.links.add(parent, get, key))
        return at

    def _watch(self, at: int, is_whole: bool = False) -> None:
        if at not in self._foreign:
            self.mutations.watch(at, is_whole)

    def _follow_unrooted(self) -> None:
        for name in self._beyond.keys() & (self._stored | self._computed):
            self._unrooted |= self._beyond.pop(name)
        paths, self._unrooted = sorted(self._unrooted - self._done, key=repr), set()
        self.mutations.is_reflective |= any(path.steps[0].key in _REFLECTIVE_NAMES for path in paths)
        if self.mutations.is_reflective:
            paths += [path for path in map(attribute, self._owners) if path not in self._done]
        self._done.update(paths)
        for path in paths:
            self._paths[name := path.steps[0].key].append(path)
            for at in self._owners.get(name, ()):
                self._later(self._follow, at, path, 0)
        for at, items in self.mutations.growing.items():
            # An append changes what an index means. To a full deque, one of its own items may seem to change nothing.
            is_full = len(items) == getattr(self._things[at], "maxlen", None)
            if at in self._indexed or (is_full and not self.links.positions.keys().isdisjoint(map(id, items))):
                self._escape(at)

    # Code

    def _call(self, at: int, bound: tuple[tuple[str, int], ...]) -> None:
        """`bound` has the position of each argument that is known."""
        function = self._things[at]
        if function.__globals__.get("__name__") in self._libraries:
            self._call_library(at, [each for _, each in bound])
            return
        uses, known = uses_of(code := function.__code__), dict(bound)
        self._foreign.discard(at)
        self.hidden.codes.update(map(id, codes_within(code)))
        self._unrooted |= uses.unrooted
        self._stored |= uses.stored
        self.links.pin_value(at, getattr, "__code__")
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name) is not None:
                self._escape(self._link(at, getattr, name))
        for name, level in uses.imported:
            self._import(name, level, function.__globals__.get("__package__"))
        for scope, variable, path in sorted(uses.rooted, key=repr):
            if path.steps[-1:] == (LENGTH,) and "len" in function.__globals__:
                path = Path(path.steps[:-1])
            for i, (is_attribute, key) in enumerate([(True, variable), *path.steps]):
                (self._beyond[key] if is_attribute else self._unrooted).update(path.suffixes(i))
            if scope == "local" and variable not in known:
                self._unrooted.update(path.suffixes())
            elif variable != "__class__":  # which super() brings along
                for start in [known[variable]] if scope == "local" else self._variable(at, Use(scope, variable, path)):
                    self._later(self._follow, start, path, 0)

    def _call_method(self, at: int, owner: int) -> None:
        function = self._things[at]
        if type(function) is types.FunctionType and function.__code__.co_argcount:
            self._later(self._call, self.links.pin(at), ((function.__code__.co_varnames[0], owner),))
        elif function is not None:
            self._escape(at)
            self._escape(owner)

    def _call_library(self, at: int, arguments: list[int]) -> None:
        function = self._things[at]
        self._meet_library(module := function.__globals__.get("__name__"))
        self.links.pin_identity(at)
        if is_wrapper := "__wrapped__" in vars(function):
            arguments.append(self._link(at, getattr, "__wrapped__"))
        if function.__closure__ and not (is_wrapper and is_ours(module)):
            arguments.append(cells := self._link(at, getattr, "__closure__"))
            self._foreign.update([] if is_ours(module) else [cells])
        for each in arguments:
            self._escape(each)

    def _meet_library(self, module: object, is_whole: bool = False) -> None:
        if module is None or module in self._libraries:
            self.hidden.meet(module, is_whole)

    def _meet_constant(self, thing: Any) -> None:
        owner = thing if callable(thing) else type(thing)
        self._meet_library(module := "io" if thing is input else getattr(owner, "__module__", None))
        if package_of(module) in _REFLECTIVE_PACKAGES or any(thing is each for each in _REFLECTIVE_FUNCTIONS):
            self.mutations.is_reflective = True
        elif module == "dataclasses":
            self._unrooted.add(_FIELDS)
        elif thing is os.getenv:
            self._escape(self._link(0, given, os.environ, "os.environ"))

    def _import(self, name: str, level: int, package: str | None) -> None:
        whole = importlib.util.resolve_name("." * level + name, package) if level and package else name
        if package_of(whole) == "js":  # Pyodide's name for JavaScript's globals
            self.hidden.doubt = whole
        for each in {whole, package_of(whole)}:
            self._meet_library(each, is_whole=True)
            if each not in self._libraries:
                self._escape(self._link(self._link(0, given, sys.modules), dict.get, each, each))

    def _variable(self, at: int, use: Use) -> list[int]:
        function, name, is_store = self._things[at], use.variable, use.path == Path((), True)
        if use.scope == "closure":
            index = function.__code__.co_freevars.index(name)
            cell = self._link(self._link(at, getattr, "__closure__"), tuple.__getitem__, index)
            return self._slot(self.links.pin(cell), "cell_contents", name, is_store)
        variables = self._link(at, getattr, "__globals__")
        if name not in function.__globals__:
            self._meet_constant(vars(builtins).get(name))
            if name in ("globals", "eval", "exec"):
                self._escape(variables)
        return self._entry(variables, variables, name, name, is_store)

    # Paths

    def _follow(self, at: int, path: Path, start: int) -> None:
        """The rest of a path."""
        if start == len(path.steps):
            return self._escape(at)
        if path.steps[start] == CALL:
            return self._escape(at) if callable(self._things[at]) else None
        thing, (is_attribute, key) = self._things[at := self.links.pin(at)], path.steps[start]
        kind, is_last = type(thing), start == len(path.steps) - 1
        is_store, ends = path.is_store and is_last, []
        if at in self.links.constants or issubclass(kind, Tensor):
            self._escape(at)
            if kind is types.ModuleType and is_attribute:
                self._meet_constant(getattr(thing, key, None))
        elif path.steps[start] == LENGTH:
            if kind in (*contents.CONTAINERS, np.ndarray):
                self.links.pin_value(at, operator.length_hint, 0)
                self._indexed.add(at)
            else:
                self._escape(at)
        elif path == _FIELDS:
            self._later(self._open_object, at, True)
        elif path.steps[start] == ANY and classes.lists_attributes(kind, self._libraries):
            self._escape(at)
            self._later(self._open_object, at, True)
        elif not is_attribute and (kind is dict or (kind is collections.defaultdict and key in thing)):
            ends = self._entry(at, at, key, f"[{key!r}]", is_store)
        elif not (is_attribute or is_store) and kind in (list, tuple) and key in range(-len(thing), len(thing)):
            ends = [self._link(at, kind.__getitem__, key, f"[{key}]")]
            self._indexed.add(at)
        elif is_attribute and kind in (list, collections.deque) and key in _APPENDING and at not in self._foreign:
            self.mutations.watch_appends(at)
        elif is_attribute and kind is np.ndarray and key in ("shape", "ndim", "size", "dtype") and not is_store:
            self.links.pin_value(at, getattr, key)
        elif is_attribute and key != ANY.key and classes.has_open_attributes(kind, self._libraries):
            ends = self._attribute(at, key, is_store)
        else:
            self._escape(at)
            self._unrooted.update(path.suffixes(start))
        for end in ends:
            self._later(self._follow, end, path, start + 1)

    def _entry(self, holder: int, mapping: int, key: Any, label: str, is_store: bool) -> list[int]:
        """The position of an entry, if it is there and is read."""
        self._watch(holder)
        base = base_class(entries := self._things[mapping], dict, types.MappingProxyType)
        value = [self._link(mapping, base.get, key, label)] if key in entries else []
        presence = [self._link(mapping, base.__contains__, key, label)] if base.get(entries, key) is None else []
        if is_store:
            self.mutations.expect(holder, key, value + presence)
            return []
        self.links.constants.update(presence)
        return value

    def _slot(self, holder: int, name: str, label: str, is_store: bool) -> list[int]:
        self._watch(holder, is_whole=type(self._things[holder]) is types.CellType and is_store)
        try:
            at = self._link(holder, object.__getattribute__, name, label)
        except (AttributeError, ValueError):
            at = self._link(holder, contents.is_set, name, label)
        if is_store:
            self.mutations.expect(holder, name, [at])
        return [] if is_store else [at]

    def _attribute(self, at: int, name: str, is_store: bool) -> list[int]:
        """The positions of what the attribute may be. Its methods and properties are followed here."""
        thing, ends, is_overridden = self._things[at], [], False
        is_class = issubclass(kind := type(thing), type)
        if name == "__class__":
            return [self._class(kind)]
        if name == "__dict__":
            return [self._link(at, getattr, name)]
        if issubclass(kind, types.ModuleType):
            self._meet_library(thing.__name__)
            _load_lazy_part(thing, name)
            if name not in vars(thing) and "__getattr__" in vars(thing):
                self._computed.add(name)
                self._escape(at)
        if not is_class and hasattr(thing, "__dict__"):
            inside = self._inside(at)
            ends = self._entry(inside, inside, name, f".{name}", is_store)
        for each in classes.lineage(thing):
            if each.__module__ not in self._libraries:
                ends += self._member(at, each, name, is_store)
                is_overridden |= name in vars(each)
                for hook in vars(each).keys() & classes.HOOKS[is_store] if each in kind.__mro__ else ():
                    self._computed.add(name)
                    self._member(at, each, hook, False)
            elif (may_forward := classes.intercepts(each, is_store)) or name in vars(each):
                if not is_overridden if name in _REFLECTIVE_NAMES else may_forward:
                    self._unrooted.add(attribute(name, is_store))
                self._computed.add(name)
                self._escape(at)
        return ends

    def _inside(self, at: int) -> int:
        """An object's dict, past any hook that its class has."""
        is_local = issubclass(type(self._things[at]), threading.local)
        return self._link(at, getattr if is_local else object.__getattribute__, "__dict__")

    def _class(self, kind: type) -> int:
        return self.links.pin(self._link(0, given, kind, kind.__name__))

    def _member(self, at: int, kind: type, name: str, is_store: bool) -> list[int]:
        """As `_attribute`, for what one class defines."""
        if name in classes.HOOKS[True] and getattr(vars(kind).get("__dataclass_params__"), "frozen", False):
            return []  # they only refuse
        thing, holder = self._things[at], self._class(kind)
        is_class = kind not in type(thing).__mro__
        members = self._link(holder, getattr, "__dict__")
        for end in self._entry(holder, members, name, f".{name}", is_store and is_class):
            member = type(self._things[end])
            if member is classmethod:
                self._call_method(self._link(end, getattr, "__func__"), at if is_class else self._class(type(thing)))
            elif member is staticmethod:
                return [self._link(end, getattr, "__func__")]
            elif is_class or not hasattr(member, "__get__"):
                return [end]
            elif member is types.MemberDescriptorType:
                return self._slot(at, name, f".{name}", is_store)
            elif member is property:
                self._computed.add(name)
                for part in ("fset", "fdel") if is_store else ("fget",):
                    self._call_method(self._link(end, getattr, part), at)
            else:
                self._stored.update([] if member is types.FunctionType else [name])  # as a cached property is
                self._call_method(end, at)
        return []

    # What escapes

    def _escape(self, at: int) -> None:
        if (at := self.links.pin(at)) in self.links.constants:
            self._meet_constant(self._things[at])
        elif not issubclass(type(self._things[at]), Tensor):
            self._later(self._open, at)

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
        elif base := base_class(thing, *SCALARS):
            self.links.pin_value(at, applied, base.__repr__)
        elif is_generator(thing):
            self.hidden.generators.append((name_of(self.links.links, at), thing))
        elif contents.is_array_like(thing, self._libraries):
            self._open_array(at)
        elif (parts := self._parts(at)) is not None:
            for part in parts:
                self._escape(part)
        elif not (classes.has_open_attributes(kind, self._libraries) or base_class(thing, *contents.CONTAINERS)):
            self._open_foreign(at)
        if base_class(thing, *contents.CONTAINERS):
            self._open_container(at)
        if classes.has_open_attributes(kind, self._libraries):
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
        if contents.holds_plain_values(thing) and (len(thing) > _FEW or type(thing) is not dict):
            self.links.pin_value(at, contents.serialized, contents.VERSION)
            self.sizes[at] = 16 * len(thing)
            return
        for part in self._items(at):
            self._escape(part)
            if not issubclass(type(self._things[part]), Tensor | Struct):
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
        users = [each for each in classes.lineage(thing) if each.__module__ not in self._libraries]
        self._foreign.discard(at)
        for holder in map(self._class, users):
            self._watch(holder)
            self.links.pin_value(self._link(holder, getattr, "__dict__"), applied, tuple)
        used = classes.implicitly_used(kind, users)
        used -= {name for name in sorted(used & classes.seldom_called(is_class)) if self._defer(at, name, users)}
        own: Iterable[str] = ()
        fields = [_FIELDS.steps[0].key] if dataclasses.is_dataclass(kind) and not is_class else []
        if not is_class and hasattr(thing, "__dict__"):
            self._watch(self._inside(at), is_whole=issubclass(kind, Struct))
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
        if any(is_ours(each.__module__) for each in bases) and not issubclass(kind, Struct | dict | tuple):
            guarded = getattr(kind, "_guarded", ())
            self._stored.update(guarded)
            self.links.pin_identity(at)
            return {name for name in names if name[:1] != "_" or name in (*guarded, "__wrapped__")}
        self.links.pin_value(self._inside(at), applied, tuple)
        if not issubclass(kind, Struct) or issubclass(kind, Composite):
            return set(names if bases else ())
        used = {*branches_of(thing), *classes.names_in(bases)}
        inside = self._inside(at)
        for name, each in vars(thing).items():
            if callable(each) and any(hasattr(base, "__iter__") for base in bases):  # as a Sequential calls its items
                used.add(name)
            elif name not in used:
                self._setting(self._link(inside, dict.get, name, f".{name}"))
                if isinstance(each, dict | list | tuple):
                    self.links.pin_value(at, _branch_names, None)
        return used.intersection(names)

    def _setting(self, at: int) -> None:
        if self.links.is_constant(self._things[at]):
            self.links.typed.add(at)
            self.settings.append(at)
        else:
            self.links.pin(at)


def _load_lazy_part(package: types.ModuleType, name: str) -> None:
    """As NumPy has ``np.random``, which the function would else be the first to load."""
    is_lazy = name not in vars(package) and vars(package).keys() >= {"__getattr__", "__path__"}
    if is_lazy and importlib.util.find_spec(part := f"{package.__name__}.{name}"):
        importlib.import_module(part)


def _cached(function: Any) -> list[Any]:
    """What a cached function holds, in an order that a hit does not change."""
    return sorted(gc.get_referents(function), key=id)


def _referent(proxy: Any) -> Any:
    try:
        return proxy.__repr__.__self__
    except ReferenceError:
        return None


def _branch_names(struct: Struct, _: None) -> tuple[str, ...]:
    return tuple(branches_of(struct))
