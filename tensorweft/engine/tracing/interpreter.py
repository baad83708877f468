"""How a transform steps in front of the backends."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorweft.engine.backends.value import Concrete, LinearForm, Value

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensorweft.engine.backends.protocol import Backend
    from tensorweft.engine.tensor import Tensor
    from tensorweft.engine.tracing.higher_order import HigherOrderPrimitive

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

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        """The same for a step that holds functions."""
        raise NotImplementedError

    def before_write(self, cell: Tensor) -> None:  # noqa: B027
        """`cell` is about to get a Value that this interpreter follows."""


class StagingInterpreter(Interpreter):
    """An interpreter that takes every call while it runs, and stands between the function and the cells outside it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.parent = TRACE.get()
        self.sources: dict[int, tuple[Tensor, Callable[[list[Any]], Tensor]]] = {}

    def rebind(self, cell: Tensor, source: Callable[[list[Any]], Tensor]) -> None:
        """If `cell` is captured, each call takes what `source` gives for the numbers among its arguments instead."""
        if self.parent:
            return self.parent.rebind(cell, source)
        self.sources[id(cell)] = cell, source

    @abstractmethod
    def read(self, cell: Tensor) -> Value: ...

    @abstractmethod
    def write(self, cell: Tensor, value: Value) -> None: ...

    @abstractmethod
    def has_captured(self, cell: Tensor) -> bool: ...

    @abstractmethod
    def constant(self, array: NDArray[Any], backend: Backend) -> Tensor:
        """Nobody changes `array` afterwards."""

    @abstractmethod
    def stage(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend) -> Any:
        """`run_kernel`, with all that the engine was told."""


TRACE: ContextVar[StagingInterpreter | None] = ContextVar("tensorweft_trace", default=None)


class Untraced:
    """A block whose calls run at once, also during a trace.

    No generator, which after Ctrl-C could be closed late and bring back a trace that has ended.
    """

    def __enter__(self) -> None:
        self._tracer = TRACE.get()
        TRACE.set(None)

    def __exit__(self, *_: object) -> None:
        TRACE.set(self._tracer)


class Traced(Value):
    """A Value that an interpreter follows, around the Value that the next one sees."""

    __slots__ = ("inner", "interpreter")

    def __init__(self, interpreter: Interpreter, inner: Value) -> None:
        super().__init__(inner)
        self.interpreter = interpreter
        self.inner = inner

    @property
    def readable(self) -> bool:
        return self.inner.readable

    def linear_form(self) -> LinearForm | None:
        return self.inner.linear_form()

    def concrete(self) -> Concrete:
        return self.inner.concrete()


def each_tensor(inputs: Inputs) -> Iterator[Tensor]:
    for given in inputs.values():
        if isinstance(given, list | tuple):
            yield from given
        elif given is not None:
            yield given


def replace_tensors(inputs: Inputs, things: list[Any]) -> dict[str, Any]:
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
