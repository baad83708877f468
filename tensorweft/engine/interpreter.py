"""How a transform steps in front of the backends."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorweft.engine.value import Concrete, Value

if TYPE_CHECKING:
    from tensorweft.engine.tensor import Tensor

Inputs: TypeAlias = Mapping[str, "Tensor | list[Tensor] | None"]
Attrs: TypeAlias = Mapping[str, Any]

_levels = itertools.count()


class Interpreter(ABC):
    """One run of a transform. A kernel call goes to the latest-started interpreter among its inputs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.level = next(_levels)
        self.ended = False

    @abstractmethod
    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        """Unwrap this interpreter's inputs, call the engine again, and wrap what comes back."""


class Traced(Value):
    """A Value that an interpreter follows, around the Value that the next one sees."""

    __slots__ = ("inner", "interpreter")

    def __init__(self, interpreter: Interpreter, inner: Value) -> None:
        super().__init__(inner)
        self.interpreter = interpreter
        self.inner = inner

    def concrete(self) -> Concrete:
        return self.inner.concrete()


def each_tensor(inputs: Inputs) -> Iterator[Tensor]:
    for given in inputs.values():
        if isinstance(given, list | tuple):
            yield from given
        elif given is not None:
            yield given


def in_place_of(inputs: Inputs, things: list[Any]) -> dict[str, Any]:
    """`inputs`, with a thing for each tensor. The cells are not read again, since another thread may write."""
    remaining = iter(things)
    return map_tensors(lambda _: next(remaining), inputs)


def map_tensors(function: Callable[[Any], Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    mapped: dict[str, Any] = {}
    for key, given in inputs.items():
        if isinstance(given, list | tuple):
            mapped[key] = [function(tensor) for tensor in given]
        else:
            mapped[key] = None if given is None else function(given)
    return mapped
