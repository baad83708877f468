"""Following the names that a function uses through the live objects, to all that it could read or change.

Along a path such as ``self.config.rate`` only those attributes count, so a counter beside them can change freely. What
a path ends at *escapes* into an expression. Then all its items count, and it may be the unknown object at which any
other path starts.
"""

import builtins
import importlib.util
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.guards.bytecode import LENGTH, AccessPath, Use, attribute, codes_within, uses_of
from tensorweft.transforms.guards.escapes import EscapeTraversal
from tensorweft.transforms.guards.libraries import is_ours, package_of
from tensorweft.transforms.guards.paths import PathTraversal
from tensorweft.transforms.guards.sources import Sources, given


class ReachableState(PathTraversal, EscapeTraversal):
    """Take one before a call of `function`. `names` has the parameter, or else a description, for each argument.

    `kinds` are the classes of the containers among its other arguments.
    """

    def __init__(
        self, function: Any, arguments: Sequence[Any] = (), names: Sequence[str] = (), kinds: Iterable[type] = ()
    ) -> None:
        label = getattr(function, "__name__", type(function).__name__)
        super().__init__(Sources([function, *arguments], [label, *names]))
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

    def tensors(self) -> list[Tensor]:
        return [self._things[at] for at in self.links.tensors]

    def _call(self, at: int, bound: tuple[tuple[str, int], ...]) -> None:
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
                path = AccessPath(path.steps[:-1])
            for i, (is_attribute, key) in enumerate([(True, variable), *path.steps]):
                (self._beyond[key] if is_attribute else self._unrooted).update(path.suffixes(i))
            if scope == "local" and variable not in known:
                self._unrooted.update(path.suffixes())
            elif variable != "__class__":  # which super() brings along
                for start in [known[variable]] if scope == "local" else self._variable(at, Use(scope, variable, path)):
                    self._later(self._follow, start, path, 0)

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

    def _import(self, name: str, level: int, package: str | None) -> None:
        whole = importlib.util.resolve_name("." * level + name, package) if level and package else name
        if package_of(whole) == "js":  # Pyodide's name for JavaScript's globals
            self.hidden.doubt = whole
        for each in {whole, package_of(whole)}:
            self._meet_library(each, is_whole=True)
            if each not in self._libraries:
                self._escape(self._link(self._link(0, given, sys.modules), dict.get, each, each))

    def _variable(self, at: int, use: Use) -> list[int]:
        function, name, is_store = self._things[at], use.variable, use.path == AccessPath((), True)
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
