"""Rebuilding a jitted function's result, and replaying its Python side effects, on each call.

After the trace, `RecipeBuilder` inspects what the function returned and what it mutated, and writes a `Recipe`: a list
of Python calls. For ``return {"loss": y}`` those are "make a dict" and "set its key 'loss' to output 0".
"""

import collections
import enum
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.transforms.guards.mutations import SEQUENCES, Edit, base_class, contents, edits
from tensorweft.transforms.guards.sources import Sources
from tensorweft.transforms.jit.host_arguments import HostArgument
from tensorweft.transforms.modules.journal import StatefulNode
from tensorweft.transforms.pytree.live import is_tracked, track
from tensorweft.transforms.pytree.nodes import CompositeTensor, PyTreeNode
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, unwrap_once, wrapping_of

GUARDED, CONTAINERS, HOST_VALUES, OUTPUTS, _CONSTANTS, _MADE = range(6)
"""The lists that a recipe takes objects from.

They hold the objects that the guards found, the containers among the arguments, the values of the host arithmetic, the
graph's outputs, the recipe's constants, and the results of its earlier steps.
"""

Ref: TypeAlias = tuple[int, int]
"""One of those lists, and a position in it."""


class Recipe(NamedTuple):
    """The calls that rebuild the result and repeat the mutations. It keeps no user's object alive, except constants."""

    steps: list[tuple[Callable[..., Any], list[Ref]]]
    constants: list[Any]
    result: Ref

    def follow(self, objects: list[Any], containers: list[Any], numbers: list[Any], outputs: list[Tensor]) -> Any:
        made: list[Any] = []
        lists = objects, containers, numbers, outputs, self.constants, made
        for function, refs in self.steps:
            made.append(function(*[lists[which][at] for which, at in refs]))
        return lists[self.result[0]][self.result[1]]


class RecipeBuilder:
    """Writes a recipe.

    An object that existed before the trace is looked up again on each call. One that the function created is created
    anew.
    """

    def __init__(self, sources: Sources, containers: Sequence[Any], backend: Backend | None) -> None:
        self.tensors: list[Tensor] = []
        """The tensors that the recipe needs from the graph."""
        self.lists_used: set[int] = set()
        """Which of the lists the recipe takes objects from."""
        self.builds_module = False
        self.unrepeatable: str | None = None
        """The name of the class of an object that can neither be created anew nor be shared between calls."""
        self._sources, self._backend = sources, backend
        self._steps: list[tuple[Callable[..., Any], list[Ref]]] = []
        self._constants: list[Any] = []
        self._known: dict[int, tuple[Ref, Any]] = {id(x): ((CONTAINERS, i), x) for i, x in enumerate(containers)}
        self._empty: collections.deque[tuple[Ref, Any, bool]] = collections.deque()

    def recipe(self, result: Any, made: list[tuple[Ref, Edit]]) -> Recipe:
        ref = self._ref(result, is_result=True)
        planned = [(edit.function, [holder, *map(self._ref, edit.arguments)]) for holder, edit in made]
        while self._empty:
            self._fill(*self._empty.popleft())
        self._steps += planned
        self.lists_used = {ref[0], *(which for _, refs in self._steps for which, _ in refs)}
        return Recipe(self._steps, self._constants, ref)

    def _ref(self, obj: Any, is_result: bool = False) -> Ref:
        """Where each call will get `obj` from. A NumPy array in the result's pytree becomes a tensor."""
        sample = obj._sample if type(obj) is HostArgument else obj
        if is_result and isinstance(sample, np.ndarray):
            obj = convert_to_tensor(obj, "a result", "jit", backend=self._backend)
        if id(obj) not in self._known:
            self._known[id(obj)] = self._new(obj, is_result), obj
        return self._known[id(obj)][0]

    def _constant(self, obj: Any) -> Ref:
        self._constants.append(obj)
        return _CONSTANTS, len(self._constants) - 1

    def _step(self, function: Callable[..., Any], *refs: Ref) -> Ref:
        self._steps.append((function, list(refs)))
        return _MADE, len(self._steps) - 1

    def _new(self, obj: Any, is_result: bool) -> Ref:
        kind, libraries = type(obj), self._sources.libraries
        if id(obj) in self._sources.positions:
            return GUARDED, self._sources.positions[id(obj)]
        if kind is HostArgument and not obj._trace.ended:
            return HOST_VALUES, obj._number
        if isinstance(obj, Tensor):
            self.tensors.append(obj)
            return OUTPUTS, len(self.tensors) - 1
        if self._sources.is_constant(obj) or isinstance(obj, type | types.ModuleType | enum.Enum | Backend):
            return self._constant(obj)
        if base := base_class(obj, tuple, frozenset):
            if _can_make(base, kind):
                items = [self._ref(each, is_result) for each in base.__iter__(obj)]
                return self._step(functools.partial(_immutable, base, kind), *items)
        elif isinstance(obj, np.ndarray):
            if obj.base is None or id(obj.base) not in self._sources.positions:  # a view cannot be copied
                return self._step(kind.copy, self._constant(obj.copy()))
        elif kind is types.MethodType:
            return self._step(kind, self._ref(obj.__func__), self._ref(obj.__self__))
        elif kind is slice:
            return self._step(slice, *map(self._ref, (obj.start, obj.stop, obj.step)))
        elif kind is functools.partial:
            return self._step(_partial, *map(self._ref, (obj.func, obj.args, (*obj.keywords.items(),))))
        elif is_wrapped_layer(obj):
            return self._step(wrapping_of(obj).apply, self._ref(unwrap_once(obj)))
        elif kind is types.FunctionType and obj.__globals__.get("__name__") not in libraries:
            parts = obj.__defaults__, obj.__closure__, obj.__kwdefaults__, vars(obj)
            define = functools.partial(_function, obj.__code__, obj.__globals__, obj.__name__)
            return self._step(define, *map(self._ref, parts))
        elif make := _empty_factory(obj, kind.__module__ not in libraries):
            self.builds_module |= isinstance(obj, PyTreeNode) and not isinstance(obj, CompositeTensor)
            self._empty.append((ref := self._step(make), obj, is_result))
            return ref
        if kind is not object and not callable(obj):
            self.unrepeatable = kind.__name__
        return self._constant(obj)

    def _fill(self, ref: Ref, obj: Any, is_result: bool) -> None:
        """Add the steps that fill a mutable object. They are apart from its creation, since it may contain itself."""
        if base := base_class(obj, *SEQUENCES):
            items = [self._ref(each, is_result) for each in contents(obj)]
            self._step(functools.partial(_extend, base.update if base is set else base.extend), ref, *items)
        else:
            for function, (key, value) in edits(obj, {}, contents(obj)):
                self._step(function, ref, self._ref(key), self._ref(value, is_result and isinstance(obj, dict)))
        if attributes := getattr(obj, "__dict__", None):
            self._step(functools.partial(_set_attributes, tuple(attributes)), ref, *map(self._ref, attributes.values()))
        if isinstance(obj, PyTreeNode) or is_tracked(obj):
            self._step(track, ref)


def _can_make(base: Any, kind: type) -> bool:
    """Whether ``base.__new__`` can make a `kind`. It cannot for a class written in C, which has state of its own."""
    try:
        base.__new__(kind)
    except TypeError:
        return False
    return True


def _empty_factory(obj: Any, is_users: bool) -> Callable[[], Any] | None:
    """A function that makes an empty object of the same class as `obj`, or None if that cannot be done."""
    if (kind := type(obj)) is types.CellType or kind is types.SimpleNamespace:
        return kind
    if kind in (collections.deque, collections.defaultdict):
        return functools.partial(kind, *([(), obj.maxlen] if kind is collections.deque else [obj.default_factory]))
    if isinstance(obj, StatefulNode):
        return type(obj)._blank
    base = base_class(obj, collections.OrderedDict, dict, *SEQUENCES)
    if (
        base
        or is_users
        or isinstance(obj, PyTreeNode)
        or is_tracked(obj)
        or kind.__module__ in ("collections", "argparse")
    ):
        return functools.partial((base or object).__new__, kind) if _can_make(base or object, kind) else None
    return None


def _immutable(base: Any, kind: type, *items: Any) -> Any:
    return items if kind is tuple else base.__new__(kind, items)


def _extend(extend: Callable[[Any, Any], None], holder: Any, *items: Any) -> None:
    extend(holder, items)


def _set_attributes(names: tuple[str, ...], obj: Any, *values: Any) -> None:
    vars(obj).update(zip(names, values, strict=True))


def _partial(function: Any, args: tuple[Any, ...], keywords: Any) -> Any:
    return functools.partial(function, *args, **dict(keywords))


def _function(code: Any, variables: Any, name: str, defaults: Any, closure: Any, keywords: Any, attributes: Any) -> Any:
    function = types.FunctionType(code, variables, name, defaults, closure)
    function.__kwdefaults__, function.__dict__ = keywords, attributes
    return function
