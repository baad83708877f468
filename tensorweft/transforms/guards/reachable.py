"""Finding all the Python state that a function could read or change, by following the names in its code.

Along a path such as ``self.config.rate`` only those attributes are guarded, so a counter beside them can change freely.
The object at the end of a path *escapes*: the code uses it in a way that is not followed. So all its items are guarded,
and it may be the unknown object at which any unrooted path starts.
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
    """The state that `function` can reach. Make one just before calling it.

    `arguments` are the objects that it will get as they are, and `names` has the name of a parameter, or else a
    description, for each. `kinds` are the classes of the containers among its other arguments.

    The findings are in `sources`, `mutations` and `unguarded`.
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
            self._enqueue(self._visit_function, self.sources.guard(1), bound)
        else:
            self._escape(1)
        for at, name in enumerate(names, 2):
            (self.sources.guard if name in parameters else self._escape)(at)
        for kind in kinds:
            if kind.__module__ not in self._libraries:
                self._escape(self._class(kind))
        self._drain()

    def follow_what_ran(self) -> None:
        """Follow the deferred methods that did run. Call it after the function, once its mutations are undone."""
        while ran := self.unguarded.ran & self._deferred.keys():
            for at, name in [each for code in sorted(ran) for each in self._deferred.pop(code)]:
                self._enqueue(self._follow, at, attribute(name), 0)
            self._drain()

    def tensors(self) -> list[Tensor]:
        return [self._objects[at] for at in self.sources.tensors]

    def _visit_function(self, at: int, bound: tuple[tuple[str, int], ...]) -> None:
        function = self._objects[at]
        if function.__globals__.get("__name__") in self._libraries:
            self._visit_library_function(at, [each for _, each in bound])
            return
        uses, known = uses_of(code := function.__code__), dict(bound)
        self._foreign.discard(at)
        self.unguarded.codes.update(map(id, codes_within(code)))
        self._unrooted |= uses.unrooted
        self._stored |= uses.stored
        self.sources.guard_value(at, getattr, "__code__")
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name) is not None:
                self._escape(self._source(at, getattr, name))
        for name, level in uses.imported:
            self._import(name, level, function.__globals__.get("__package__"))
        for scope, variable, path in sorted(uses.rooted, key=repr):
            if path.steps[-1:] == (LENGTH,) and "len" in function.__globals__:
                path = AccessPath(path.steps[:-1])
            for i, (is_attribute, key) in enumerate([(True, variable), *path.steps]):
                (self._suffixes_after[key] if is_attribute else self._unrooted).update(path.suffixes(i))
            if scope == "local" and variable not in known:
                self._unrooted.update(path.suffixes())
            elif variable != "__class__":  # the implicit variable behind super()
                for start in [known[variable]] if scope == "local" else self._variable(at, Use(scope, variable, path)):
                    self._enqueue(self._follow, start, path, 0)

    def _visit_library_function(self, at: int, arguments: list[int]) -> None:
        function = self._objects[at]
        self._note_library(module := function.__globals__.get("__name__"))
        self.sources.guard_identity(at)
        if is_wrapper := "__wrapped__" in vars(function):
            arguments.append(self._source(at, getattr, "__wrapped__"))
        if function.__closure__ and not (is_wrapper and is_ours(module)):
            arguments.append(cells := self._source(at, getattr, "__closure__"))
            self._foreign.update([] if is_ours(module) else [cells])
        for each in arguments:
            self._escape(each)

    def _import(self, name: str, level: int, package: str | None) -> None:
        whole = importlib.util.resolve_name("." * level + name, package) if level and package else name
        if package_of(whole) == "js":  # Pyodide's name for JavaScript's globals
            self.unguarded.unguardable = whole
        for each in {whole, package_of(whole)}:
            self._note_library(each, is_whole=True)
            if each not in self._libraries:
                self._escape(self._source(self._source(0, given, sys.modules), dict.get, each, each))

    def _variable(self, at: int, use: Use) -> list[int]:
        function, name, is_store = self._objects[at], use.variable, use.path == AccessPath((), True)
        if use.scope == "closure":
            index = function.__code__.co_freevars.index(name)
            cell = self._source(self._source(at, getattr, "__closure__"), tuple.__getitem__, index)
            return self._slot(self.sources.guard(cell), "cell_contents", name, is_store)
        variables = self._source(at, getattr, "__globals__")
        if name not in function.__globals__:
            self._note_constant(vars(builtins).get(name))
            if name in ("globals", "eval", "exec"):
                self._escape(variables)
        return self._entry(variables, variables, name, name, is_store)
