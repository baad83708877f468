"""How an operator is declared.

It is a function whose positional parameters are the inputs, in order, and whose keywords are the attributes. So an
attribute of an old opset finds the input that it became. The interpreter gives the keywords `opset`, `backend`, `slots`
(how many outputs the node has) and `outputs` (how many, up to the last that is read). It returns a value, or a tuple.

A value is a tensor, a NumPy array if it is known on the host, a list for a sequence, or None for an empty optional.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft.engine import bfloat16
from tensorweft.engine.backends import host
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import BY_STORED, DType
from tensorweft.engine.errors import UnknownValueError, invalid
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast, placed

A = TypeVar("A", Tensor, NDArray[Any])
F = TypeVar("F", bound=Callable[..., Any])
Array: TypeAlias = Tensor | NDArray[Any]
Ints: TypeAlias = list[int]
Body: TypeAlias = Callable[..., list[Any]]
"""A subgraph, as its operator gets it."""
Role: TypeAlias = Literal["tensor", "known", "raw"]

REMEDY = "If the elements come from an input, close over it as a NumPy array; else call the model outside jit and vmap."
"""For elements that have to be known, but are traced."""


@dataclass(slots=True, eq=False)
class Wide:
    """A value of a 16-bit `dtype`, which is held in float32."""

    array: Array
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


class Operator(NamedTuple):
    function: Callable[..., Any]
    inputs: list[str]
    """The last repeats, if `variadic`."""
    variadic: bool
    parameters: frozenset[str]
    known: list[str]
    raw: list[str]
    frozen: list[str]
    stored: list[str]
    types: list[str]
    lacks: tuple[int, ...]
    wide: bool
    exact: bool
    folds: bool

    def parameter(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)] if self.inputs else ""

    def role(self, position: int) -> Role:
        name = self.parameter(position)
        return "known" if name in self.known else "raw" if name in self.raw else "tensor"


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    *,
    known: str = "",
    raw: str = "",
    frozen: str = "",
    stored: str = "",
    types: str = "",
    lacks: tuple[int, ...] = (),
    wide: bool = False,
    exact: bool = False,
    folds: bool = True,
) -> Callable[[F], F]:
    """Each string is a list of words. Inputs arrive as tensors, but for these:

    `known` ones decide a shape, and arrive as Python lists or numbers. `raw` ones arrive as whatever value they are.
    `frozen` ones are statistics or scales, which are not for training. It `lacks` the outputs at those positions.
    Without `folds`, the operator never runs on the host.

    16-bit floats arrive as such, unless the operator is `wide`: then all but the `stored` inputs arrive in float32,
    and the results stay so. One that is `exact` only moves or picks elements, and is wide if an input is. A float
    result has the type of the first float input, or of the input that `types` names for it; "-" is a type of its own.
    """

    def register(function: F) -> F:
        code = function.__code__
        variadic = bool(code.co_flags & inspect.CO_VARARGS)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic]
        inputs = [*parameters[: code.co_argcount], *parameters[-1:] * variadic]
        lists = known.split(), raw.split(), frozen.split(), stored.split(), types.split()
        entry = Operator(function, inputs, variadic, frozenset(parameters), *lists, lacks, wide, exact, folds)
        OPERATORS.update(dict.fromkeys(names.split(), entry))
        return function

    return register


def takes_attributes_of(other: str) -> Callable[[F], F]:
    """For the operator that was just declared, which passes them on."""

    def extend(function: F) -> F:
        name, entry = OPERATORS.popitem()
        OPERATORS[name] = entry._replace(parameters=entry.parameters | OPERATORS[other].parameters)
        return function

    return extend


def on_device(value: Any, backend: Backend) -> Any:
    """A host value as a tensor. What is broadcast is not uploaded more than once."""
    if isinstance(value, list):
        return [on_device(each, backend) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.size > 1 and 0 in value.strides:
        once = value[tuple(slice(None if step else 1) for step in value.strides)]
        return tw.broadcast_to(placed(once, backend, copy=True), value.shape)
    return placed(value, backend, operand=True, copy=True)


def numbers(value: Array, name: str) -> Any:
    """As Python's. This is the one place that reads a tensor back, for a shape that depends on data."""
    if isinstance(value, np.ndarray):
        return (bfloat16.widen(value) if value.dtype == bfloat16.BITS else value).tolist()
    if not value._readable():
        message = f"{name} decides a shape, but depends on elements that {value._transform()} does not know."
        raise invalid(UnknownValueError, f"{message} {REMEDY}")
    return value.tolist()


def dtype_in(x: Array) -> DType:
    return x.dtype if isinstance(x, Tensor) else BY_STORED[x.dtype]


def as_type(x: Array, dtype: DType) -> Array:
    """What is on the host stays there."""
    return cast(x, dtype) if isinstance(x, Tensor) else host.cast(x, dtype)


def scalar(known: Any) -> Any:
    """Exporters often write a scalar as a vector of one."""
    return np.asarray(known).item()


def widened(x: Tensor) -> Tensor:
    return cast(x, working_dtype(x.dtype)) if x.dtype.kind == "f" else x


def along(x: A, axis: int, rank: int) -> A:
    """A vector, shaped to broadcast along `axis`."""
    return x.reshape(x.size, *[1] * (rank - 1 - axis % rank))


def positions(count: int, beside: Tensor) -> Tensor:
    return tw.arange(count, dtype=tw.int32, device=beside.device)


def choose(options: dict[str, Any], key: str, name: str) -> Any:
    if key not in options:
        raise invalid(NotImplementedError, f"{name} {key!r} is not supported. Use one of {', '.join(options)}.")
    return options[key]
