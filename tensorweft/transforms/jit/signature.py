"""The key of jit's cache: the arguments' treedef, shapes, dtypes and devices, and the static arguments' values."""

import enum
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.arguments import fingerprint
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import classify
from tensorweft.transforms.jit.host_arguments import is_host_argument, type_key
from tensorweft.transforms.pytree.nodes import CAPACITY, CompositeTensor, PyTreeNode
from tensorweft.transforms.pytree.tree import TreeDef, flatten, unflatten
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VALUES = (int, complex, str, bytes, enum.Enum, np.number, np.bool_, dtypes.DType)


class Static:
    """Wraps a static argument, which is one leaf whatever it holds, and is part of the key by its value."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class ByReference(Static):
    """Wraps a container that the function has to get as it is, like any other object, rather than as a copy."""

    __slots__ = ()


class CacheKey(NamedTuple):
    treedef: TreeDef
    kinds: tuple[Hashable, ...]
    """For each leaf, what a trace depends on: a tensor's shape, dtype and backend, or a static value, say."""
    settings: Hashable
    """The global defaults that affect a trace: device, dtypes and sparse capacity."""


class Parameters:
    """The names of a function's parameters, and which of them are static."""

    numbers: set[int]
    names: set[str]

    def __init__(self, function: Callable[..., Any], numbers: Any, names: Any) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = list(inspect.signature(lambda *args, **kwargs: None).parameters.values())
        kinds = {each.kind for each in parameters}
        self._positional = positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self.numbers = set() if numbers is None else set(check.whole_numbers(numbers, "static_argnums"))
        self.names = {names} if isinstance(names, str) else set(names or ())
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            if not all(-len(positional) <= number < len(positional) for number in self.numbers):
                message = f"static_argnums ({numbers}) must count among the function's arguments {positional}."
                raise invalid(ValueError, f"{message} Count from 0.")
            self.numbers = {number % len(positional) for number in self.numbers}
        if inspect.Parameter.VAR_KEYWORD not in kinds and self.names - {each.name for each in parameters}:
            message = (
                f"static_argnames ({names}) must be among the function's arguments {[p.name for p in parameters]}."
            )
            raise invalid(ValueError, f"{message} Check the spelling.")
        self.names |= {name for i, name in enumerate(positional) if i in self.numbers}
        self.numbers |= {i for i, name in enumerate(positional) if name in self.names}

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any], CacheKey]:
        """The arguments as one pytree, its leaves, and their cache key."""
        if self.numbers or self.names:
            static = self.numbers
            args = tuple(Static(x) if i in static or i - len(args) in static else x for i, x in enumerate(args))
            kwargs = {name: Static(x) if name in self.names else x for name, x in kwargs.items()}
        return self.read_tree((args, kwargs))

    def read_tree(self, tree: Any) -> tuple[Any, list[Any], CacheKey]:
        leaves, treedef = flatten(tree, is_passed_by_reference)
        kinds: list[Hashable] = []
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                value = leaf._value
                kinds.append((value.shape, value.dtype.name, value.backend))
            elif is_host_argument(leaf):
                kinds.append(type_key(leaf))
            elif type(leaf) is Static:
                kinds.append(self._by_value(leaf.value, len(kinds), treedef, leaves))
            elif _is_foreign_array(leaf):
                leaves[len(kinds)] = array = _as_array(leaf)
                kinds.append(type_key(array))
            else:
                kinds.append((Static, _typed_key(leaf)))
        defaults = dtypes.PYTHON_DEFAULTS[float].name, dtypes.imported(dtypes.int64).name
        return tree, leaves, CacheKey(treedef, tuple(kinds), (find_backend(None), defaults, CAPACITY.get()))

    def _by_value(self, obj: Any, position: int, treedef: TreeDef, leaves: list[Any]) -> Hashable:
        try:
            hash(obj)
        except TypeError:
            name = self._name_of(position, treedef, len(leaves))
            message = f"{name} is static, so it must be hashable, but got {brief(obj)}. Make it a tuple or a number."
            raise invalid(TypeError, message, "jit") from None
        return Static, _typed_key(obj)

    def names_of(self, tree: Any) -> list[str]:
        """For each leaf, the name of its parameter if it is the whole argument, and else a description."""
        found = [(name, x, flatten(x, is_passed_by_reference)[0]) for name, x in self._named(*tree)]
        return [name if leaf is x else f"a part of {name}" for name, x, leaves in found for leaf in leaves]

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        names = [*self._positional, *map(str, range(len(self._positional), len(args)))]
        return [*zip(names, args, strict=False), *kwargs.items()]

    def _arguments(self, treedef: TreeDef, leaves: Iterable[Any]) -> dict[str, Any]:
        return {f"argument {name}": x for name, x in self._named(*unflatten(treedef, leaves))}

    def _name_of(self, position: int, treedef: TreeDef, count: int) -> str:
        return next(name for name, x in self._arguments(treedef, range(count)).items() if position in flatten(x)[0])

    def changes(self, before: CacheKey, now: CacheKey) -> list[str]:
        """The names of the arguments that differ between two keys."""
        old, new = (self._arguments(key.treedef, map(Static, key.kinds)) for key in (before, now))

        def facts(argument: Any) -> Any:
            leaves, treedef = flatten(argument)
            return treedef, [leaf.value for leaf in leaves]

        return [name for name in {**old, **new} if facts(old.get(name)) != facts(new.get(name))]


def is_passed_by_reference(tree: Any) -> bool:
    """Whether the function gets this pytree itself, rather than a copy with tracers in it.

    That holds for modules, wrapped layers, and lists and dicts that have attributes. Guards cover what they hold.
    """
    if isinstance(tree, PyTreeNode):
        return not isinstance(tree, CompositeTensor)
    return bool(getattr(tree, "__dict__", None)) if isinstance(tree, dict | list) else is_wrapped_layer(tree)


def _is_foreign_array(obj: Any) -> bool:
    """Whether it is an array of another library, such as PyTorch or JAX."""
    return hasattr(kind := type(obj), "__dlpack__") and kind not in OVERRIDES and not issubclass(kind, np.generic)


def _as_array(obj: Any) -> Any:
    with prefixing_errors("jit"):
        source: Any = classify(obj, "each array among the arguments")
    return source.data


def _typed_key(obj: Any) -> Any:
    """A key for a static value that tells 1 from 1.0 and from True. What an object holds is left to the guards."""
    if isinstance(obj, tuple):
        return type(obj), *map(_typed_key, obj)
    if type(obj) is float:
        return fingerprint(obj)
    return (type(obj), obj) if isinstance(obj, _VALUES) else type(obj)
