"""How transforms such as grad, vmap and jit intercept calls.

Each running transform is an `Interpreter`, and the tensors that it follows hold `Traced` Values that point to it. The
engine hands a call on such tensors to the interpreter that started last. A call is of a kernel, whose rules for the
transforms are in the registry, or of a `HigherOrderPrimitive`, whose rules are its own methods.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, cast

from numpy.typing import NDArray

from tensorweft.engine.backends.graph import HigherOrderBase, Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Value
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import INTERCEPTOR, Interceptor, RunningTransform, Tensor, Traced

Inputs: TypeAlias = Mapping[str, Tensor | list[Tensor] | None]
Attrs: TypeAlias = Mapping[str, Any]
OptionalTensors: TypeAlias = Sequence[Tensor | None]
"""Tangents or cotangents. None is a symbolic zero: it stays zero even where a derivative is infinite."""
Pullback: TypeAlias = Callable[[OptionalTensors], OptionalTensors]
"""Maps the cotangents of a call's results to those of its inputs."""

_levels = itertools.count()


class Interpreter(RunningTransform, ABC):
    """One run of a transform."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.level = next(_levels)
        self.ended = False

    @abstractmethod
    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        """Unwrap the inputs that this interpreter follows, call the engine again, and wrap what comes back."""

    def run_donating(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        """`run_kernel`, for a caller that will drop the first input's Value."""
        return self.run_kernel(name, inputs, attrs)

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        """`run_kernel` for a higher-order primitive."""
        raise NotImplementedError


class StagingInterpreter(Interpreter, Interceptor):
    """An interpreter that records a graph, as jit's does.

    While it is in `TRACE` it gets every call, even one with no traced input, and every read and write of a tensor. So
    the traced function changes no tensor from outside.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.parent = TRACE.get()
        self.suppliers: dict[int, tuple[Tensor, Callable[[list[Any]], Tensor]]] = {}
        """What `rebind` was given, by the id of the tensor."""

    def rebind(self, tensor: Tensor, supplier: Callable[[list[Any]], Tensor]) -> None:
        """If the graph captures `tensor`, let each later call use another tensor in its place.

        That one is ``supplier(numbers)``, where `numbers` are the Python numbers among the call's arguments.
        """
        if self.parent:
            return self.parent.rebind(tensor, supplier)
        self.suppliers[id(tensor)] = tensor, supplier

    @abstractmethod
    def read(self, tensor: Tensor, /) -> Value:
        """The Value that the traced function sees in `tensor`. One from outside becomes an input of the graph."""

    @abstractmethod
    def write(self, tensor: Tensor, value: Value, /) -> None:
        """Record a write to `tensor`. For one from outside, `value` becomes an output of the graph."""

    @abstractmethod
    def has_captured(self, tensor: Tensor, /) -> bool:
        """Whether `tensor` comes from outside, and this trace or one around it has used it."""

    @abstractmethod
    def constant(self, array: NDArray[Any], backend: Backend) -> Tensor:
        """A tensor that is a constant of the graph. The caller must not change `array` afterwards."""

    @abstractmethod
    def stage(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend) -> Any:
        """Record a kernel call. It is `run_kernel`, with the other arguments of `Engine.run_kernel`."""


TRACE = cast("ContextVar[StagingInterpreter | None]", INTERCEPTOR)
"""The interpreter that is recording a graph in this thread or task, if any."""


class Untraced:
    """A ``with`` block whose calls run at once, even during a trace.

    It is not written as a generator, which after Ctrl-C could be closed late and restore a trace that has ended.
    """

    def __enter__(self) -> None:
        self._trace = TRACE.get()
        TRACE.set(None)

    def __exit__(self, *_: object) -> None:
        TRACE.set(self._trace)


class HigherOrderPrimitive(HigherOrderBase, ABC):
    """An operation that holds graphs or Python functions, such as a loop, a branch or a callback.

    It maps a flat list of tensors to another.
    """

    takes_sparse_rows = False
    """Whether its pullback accepts `SparseRows` as cotangents. Any pullback may return them."""

    def __call__(self, xs: Sequence[Tensor]) -> list[Tensor]:
        interpreter = innermost_interpreter([x._current() for x in xs]) or TRACE.get()
        return interpreter.run_higher_order(self, list(xs)) if interpreter else self.run(list(xs))

    @abstractmethod
    def run(self, xs: list[Tensor]) -> list[Tensor]:
        """Run on tensors that no transform follows. Each result must be a new Tensor object."""

    def results(self, xs: list[Tensor]) -> Sequence[Var | Value]:
        """The rule for tracing: for each result, something that has its shape, dtype and backend."""
        raise NotImplementedError

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        """The rule for reverse mode: the results, and a pullback to the inputs that are marked in `wanted`."""
        ys = self(xs)
        return ys, lambda dys: self.pull_back(xs, ys, dys, wanted)

    def pull_back(
        self, xs: list[Tensor], ys: list[Tensor], dys: OptionalTensors, wanted: list[bool]
    ) -> OptionalTensors:
        """The pullback of the default `vjp`, which keeps nothing but the inputs and the results."""
        raise NotImplementedError

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors] | None:
        """The rule for forward mode: the results and their tangents. None has them derived by transposing `vjp`."""
        return None

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        """The rule for vmap: the results, and which have a leading batch axis, given which of the inputs have one."""
        raise NotImplementedError


def innermost_interpreter(values: list[Value]) -> Interpreter | None:
    """Of the interpreters that follow `values`, the one that started last."""
    innermost = None
    for value in values:
        if isinstance(value, Traced):
            if value.interpreter.ended:
                raise escaped(value)
            if innermost is None or value.interpreter.level > innermost.level:
                innermost = value.interpreter
    return innermost  # type: ignore[return-value]  # every RunningTransform is an Interpreter


def escaped(value: Traced) -> RuntimeError:
    """The error for using a tensor after the transform that followed it has ended."""
    remedy = "return it with has_aux=True or keep tw.stop_gradient of it"
    if isinstance(value.interpreter, StagingInterpreter):
        remedy = "return it, or write it to a tensor from outside, as in kept[...] = x"
    elif value.interpreter.name == "vmap":
        remedy = "return it, and write it to no tensor from outside"
    message = f"a tensor (shape {value.shape}) escaped from a {value.interpreter.name} call that has ended."
    return invalid(RuntimeError, f"{message} Inside the function, {remedy}.")


def each_tensor(inputs: Inputs) -> Iterator[Tensor]:
    """The tensors among a kernel's inputs, in order."""
    for given in inputs.values():
        if isinstance(given, list | tuple):
            yield from given
        elif given is not None:
            yield given
