"""Working on the host with arguments that jit has replaced by tracers.

Under jit a Python number or a NumPy array arrives as a `HostTracer`. Its value is still known on the host at each call,
so an op can compute with it, or check it, without using the device.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.dtypes import DType, DTypeLike
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared.convert import HostData, HostTracer, classify, host_array, needed_dtype


def as_given(thing: Any) -> Any:
    """For a `HostTracer`, the argument of the call being traced; else `thing`. Use only its type, not its value."""
    return thing._like.given if isinstance(thing, HostTracer) else thing


def is_placed(thing: Any) -> TypeGuard[Tensor]:
    """Whether `thing` is a real tensor, with a device, and not a `HostTracer`."""
    return isinstance(thing, Tensor) and not isinstance(thing, HostTracer)


def is_conditional(thing: Any) -> bool:
    """Whether `thing` is a `HostTracer` inside a branch or a loop body.

    The host must not check such a value, since the code that uses it may never run.
    """
    return isinstance(thing, HostTracer) and (trace := TRACE.get()) is not None and trace.parent is not None


def number_dtypes(spec: DTypeLike | None, *things: Any) -> list[DType]:
    """The dtypes of these numbers, to pass to `as_dtype`.

    NumPy's float scalars are left out if there is a float tensor.
    """
    numbers = [
        x for x in things if isinstance(x, Tensor | np.ndarray | np.number) or (spec is not None and type(x) is int)
    ]
    if any(is_placed(x) and x.dtype.kind == "f" for x in numbers):
        numbers = [x for x in numbers if not isinstance(as_given(x), np.floating)]
    return [needed_dtype(classify(x, "a number"), "a number", spec) for x in numbers]


def from_host(function: Callable[[NDArray[Any]], Any], source: Tensor | HostData, name: str, dtype: DType) -> Any:
    """Call `function` through `on_host`, with `source` as a NumPy array of `dtype`. `source` is not on a device."""

    def apply(given: Any) -> Any:
        data: Any = classify(given, name)
        return function(host_array(data, name, dtype))

    return on_host(apply, source)


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``. If an operand is a `HostTracer`, it runs again on each call of the jitted function.

    It must then always return the same type and shape.
    """
    weak: Any = next((each for each in operands if isinstance(each, HostTracer)), None)
    return function(*operands) if weak is None else weak._derive(function, list(operands))
