"""Building what a traced function returned, and repeating what it assigned, from the tensors of each call."""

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
"""Where an operand comes from: the guards, the arguments' containers, the arithmetic on the host, or the graph."""

Ref: TypeAlias = tuple[int, int]
"""A source, and a position in it."""


class Recipe(NamedTuple):
    """It keeps none of the user's objects alive, but for constants."""

    steps: list[tuple[Callable[..., Any], list[Ref]]]
    constants: list[Any]
    result: Ref

    def follow(self, things: list[Any], containers: list[Any], numbers: list[Any], outputs: list[Tensor]) -> Any:
        made: list[Any] = []
        sources = things, containers, numbers, outputs, self.constants, made
        for function, operands in self.steps:
            made.append(function(*[sources[source][at] for source, at in operands]))
        return sources[self.result[0]][self.result[1]]


class RecipeBuilder:
    """Writes a recipe. What was there before the trace is found again, and what the function made is made anew."""

    def __init__(self, links: Sources, containers: Sequence[Any], backend: Backend | None) -> None:
        self.tensors: list[Tensor] = []
        """The outputs."""
        self.sources: set[int] = set()
        self.builds_module = False
        self.unrepeatable: str | None = None
        """The class of an object that cannot be made anew, nor be shared between calls."""
        self._links, self._backend = links, backend
        self._steps: list[tuple[Callable[..., Any], list[Ref]]] = []
        self._constants: list[Any] = []
        self._known: dict[int, tuple[Ref, Any]] = {id(x): ((CONTAINERS, i), x) for i, x in enumerate(containers)}
        self._empty: collections.deque[tuple[Ref, Any, bool]] = collections.deque()

    def recipe(self, result: Any, made: list[tuple[Ref, Edit]]) -> Recipe:
        operand = self._operand(result, is_result=True)
        planned = [(edit.function, [holder, *map(self._operand, edit.arguments)]) for holder, edit in made]
        while self._empty:
            self._fill(*self._empty.popleft())
        self._steps += planned
        self.sources = {operand[0], *(source for _, operands in self._steps for source, _ in operands)}
        return Recipe(self._steps, self._constants, operand)

    def _operand(self, thing: Any, is_result: bool = False) -> Ref:
        """A NumPy array in the tree of results becomes a tensor."""
        sample = thing._sample if type(thing) is HostArgument else thing
        if is_result and isinstance(sample, np.ndarray):
            thing = convert_to_tensor(thing, "a result", "jit", backend=self._backend)
        if id(thing) not in self._known:
            self._known[id(thing)] = self._new(thing, is_result), thing
        return self._known[id(thing)][0]

    def _constant(self, thing: Any) -> Ref:
        self._constants.append(thing)
        return _CONSTANTS, len(self._constants) - 1

    def _step(self, function: Callable[..., Any], *operands: Ref) -> Ref:
        self._steps.append((function, list(operands)))
        return _MADE, len(self._steps) - 1

    def _new(self, thing: Any, is_result: bool) -> Ref:
        kind, libraries = type(thing), self._links.libraries
        if id(thing) in self._links.positions:
            return GUARDED, self._links.positions[id(thing)]
        if kind is HostArgument and not thing._trace.ended:
            return HOST_VALUES, thing._number
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            return OUTPUTS, len(self.tensors) - 1
        if self._links.is_constant(thing) or isinstance(thing, type | types.ModuleType | enum.Enum | Backend):
            return self._constant(thing)
        if base := base_class(thing, tuple, frozenset):
            if _can_make(base, kind):
                items = [self._operand(each, is_result) for each in base.__iter__(thing)]
                return self._step(functools.partial(_immutable, base, kind), *items)
        elif isinstance(thing, np.ndarray):
            if thing.base is None or id(thing.base) not in self._links.positions:  # a copy would be no view
                return self._step(kind.copy, self._constant(thing.copy()))
        elif kind is types.MethodType:
            return self._step(kind, self._operand(thing.__func__), self._operand(thing.__self__))
        elif kind is slice:
            return self._step(slice, *map(self._operand, (thing.start, thing.stop, thing.step)))
        elif kind is functools.partial:
            return self._step(_partial, *map(self._operand, (thing.func, thing.args, (*thing.keywords.items(),))))
        elif is_wrapped_layer(thing):
            return self._step(wrapping_of(thing).apply, self._operand(unwrap_once(thing)))
        elif kind is types.FunctionType and thing.__globals__.get("__name__") not in libraries:
            parts = thing.__defaults__, thing.__closure__, thing.__kwdefaults__, vars(thing)
            define = functools.partial(_function, thing.__code__, thing.__globals__, thing.__name__)
            return self._step(define, *map(self._operand, parts))
        elif make := _empty_factory(thing, kind.__module__ not in libraries):
            self.builds_module |= isinstance(thing, PyTreeNode) and not isinstance(thing, CompositeTensor)
            self._empty.append((operand := self._step(make), thing, is_result))
            return operand
        if kind is not object and not callable(thing):
            self.unrepeatable = kind.__name__
        return self._constant(thing)

    def _fill(self, operand: Ref, thing: Any, is_result: bool) -> None:
        """Apart from making it, since it may lie within itself."""
        if base := base_class(thing, *SEQUENCES):
            items = [self._operand(each, is_result) for each in contents(thing)]
            self._step(functools.partial(_extend, base.update if base is set else base.extend), operand, *items)
        else:
            for function, (key, value) in edits(thing, {}, contents(thing)):
                self._step(
                    function, operand, self._operand(key), self._operand(value, is_result and isinstance(thing, dict))
                )
        if inside := getattr(thing, "__dict__", None):
            self._step(functools.partial(_set_attributes, tuple(inside)), operand, *map(self._operand, inside.values()))
        if isinstance(thing, PyTreeNode) or is_tracked(thing):
            self._step(track, operand)


def _can_make(base: Any, kind: type) -> bool:
    """A class that is written in C has state of its own."""
    try:
        base.__new__(kind)
    except TypeError:
        return False
    return True


def _empty_factory(thing: Any, is_users: bool) -> Callable[[], Any] | None:
    """What gives an empty one like it."""
    if (kind := type(thing)) is types.CellType or kind is types.SimpleNamespace:
        return kind
    if kind in (collections.deque, collections.defaultdict):
        return functools.partial(kind, *([(), thing.maxlen] if kind is collections.deque else [thing.default_factory]))
    if isinstance(thing, StatefulNode):
        return type(thing)._blank
    base = base_class(thing, collections.OrderedDict, dict, *SEQUENCES)
    if (
        base
        or is_users
        or isinstance(thing, PyTreeNode)
        or is_tracked(thing)
        or kind.__module__ in ("collections", "argparse")
    ):
        return functools.partial((base or object).__new__, kind) if _can_make(base or object, kind) else None
    return None


def _immutable(base: Any, kind: type, *items: Any) -> Any:
    return items if kind is tuple else base.__new__(kind, items)


def _extend(extend: Callable[[Any, Any], None], holder: Any, *items: Any) -> None:
    extend(holder, items)


def _set_attributes(names: tuple[str, ...], thing: Any, *values: Any) -> None:
    vars(thing).update(zip(names, values, strict=True))


def _partial(function: Any, args: tuple[Any, ...], keywords: Any) -> Any:
    return functools.partial(function, *args, **dict(keywords))


def _function(code: Any, variables: Any, name: str, defaults: Any, closure: Any, keywords: Any, inside: Any) -> Any:
    function = types.FunctionType(code, variables, name, defaults, closure)
    function.__kwdefaults__, function.__dict__ = keywords, inside
    return function
