"""How an operator is declared, and the helpers that operators share.

An operator is a function that returns a value or a tuple of them. Its positional parameters are the node's inputs, and
attributes are passed by keyword, so an old opset's attribute reaches the input that later replaced it. It may also ask
for `opset`, `backend`, `declared_outputs` (how many the node has) and `outputs` (how many, up to the last used one).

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
TensorOrArray: TypeAlias = Tensor | NDArray[Any]
Ints: TypeAlias = list[int]
Body: TypeAlias = Callable[..., list[Any]]
"""A subgraph attribute, as its operator gets it: a function from the subgraph's inputs to its outputs."""
Role: TypeAlias = Literal["tensor", "static", "raw"]

TRACED_REMEDY = (
    "If the elements come from an input, close over it as a NumPy array; else call the model outside jit and vmap."
)
"""The end of an error message about elements that must be known, but are traced."""


@dataclass(slots=True, eq=False)
class Upcast:
    """A value that the model declares as the 16-bit `dtype`, held in float32."""

    array: TensorOrArray
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


class Operator(NamedTuple):
    """An entry of `OPERATORS`. See `operator` for its options."""

    function: Callable[..., Any]
    inputs: list[str]
    """The names of the function's inputs. The last one repeats if `variadic`."""
    variadic: bool
    parameters: frozenset[str]
    static: list[str]
    raw: list[str]
    frozen: list[str]
    keep_dtype: list[str]
    result_types: list[str]
    missing_outputs: tuple[int, ...]
    upcast: bool
    selects: bool
    folds: bool

    def parameter(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)] if self.inputs else ""

    def role(self, position: int) -> Role:
        name = self.parameter(position)
        return "static" if name in self.static else "raw" if name in self.raw else "tensor"


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    *,
    static: str = "",
    raw: str = "",
    frozen: str = "",
    keep_dtype: str = "",
    result_types: str = "",
    missing_outputs: tuple[int, ...] = (),
    upcast: bool = False,
    selects: bool = False,
    folds: bool = True,
) -> Callable[[F], F]:
    """Register a function for the operators `names`. Each string here is a list of words.

    Inputs arrive as tensors, unless they are named in `static` or `raw`.

    - `static`: inputs that decide a shape. They arrive as Python lists or numbers.
    - `raw`: inputs that arrive as whatever value they are.
    - `frozen`: statistics or scales, which are not trained.
    - `missing_outputs`: the positions of outputs that are not supported.
    - `folds`: whether the node may be constant-folded on the host.
    - `upcast`: 16-bit floats arrive in float32, except the `keep_dtype` inputs, and the results stay in float32.
    - `selects`: the operator only moves or picks elements, so it is upcast only if an input is already.
    - `result_types`: for each result, the input whose type it has, or "-" if it has its own. By default a float result
      has the type of the first float input.
    """

    def register(function: F) -> F:
        code = function.__code__
        variadic = bool(code.co_flags & inspect.CO_VARARGS)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic]
        inputs = [*parameters[: code.co_argcount], *parameters[-1:] * variadic]
        lists = static.split(), raw.split(), frozen.split(), keep_dtype.split(), result_types.split()
        entry = Operator(
            function, inputs, variadic, frozenset(parameters), *lists, missing_outputs, upcast, selects, folds
        )
        OPERATORS.update(dict.fromkeys(names.split(), entry))
        return function

    return register


def takes_attributes_of(other: str) -> Callable[[F], F]:
    """Let the operator declared just below also accept the attributes of `other`, to which it passes them on."""

    def extend(function: F) -> F:
        name, entry = OPERATORS.popitem()
        OPERATORS[name] = entry._replace(parameters=entry.parameters | OPERATORS[other].parameters)
        return function

    return extend


def on_device(value: Any, backend: Backend) -> Any:
    """A value with its host arrays uploaded. Of a broadcast array, only the distinct elements are uploaded."""
    if isinstance(value, list):
        return [on_device(each, backend) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.size > 1 and 0 in value.strides:
        once = value[tuple(slice(None if step else 1) for step in value.strides)]
        return tw.broadcast_to(placed(once, backend, copy=True), value.shape)
    return placed(value, backend, operand=True, copy=True)


def numbers(value: TensorOrArray, name: str) -> Any:
    """The elements as Python numbers. A tensor is read back, for a shape that depends on data."""
    if isinstance(value, np.ndarray):
        return (bfloat16.widen(value) if value.dtype == bfloat16.BITS else value).tolist()
    if not value._readable():
        message = f"{name} decides a shape, but depends on elements that {value._transform()} does not know."
        raise invalid(UnknownValueError, f"{message} {TRACED_REMEDY}")
    return value.tolist()


def array_dtype(x: TensorOrArray) -> DType:
    return x.dtype if isinstance(x, Tensor) else BY_STORED[x.dtype]


def as_type(x: TensorOrArray, dtype: DType) -> TensorOrArray:
    """Cast a tensor or a host array. A host array stays on the host."""
    return cast(x, dtype) if isinstance(x, Tensor) else host.cast(x, dtype)


def scalar(value: Any) -> Any:
    """The one element of `value`. Exporters often write a scalar as a vector of length 1."""
    return np.asarray(value).item()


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
