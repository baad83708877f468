"""Under jit a Python number or a NumPy array arrives as a stand-in, on which ops can still work on the host."""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.dtypes import DType, DTypeLike
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared.convert import HostData, Weak, classify, host_array, needed_dtype


def as_given(thing: Any) -> Any:
    """For asking what type it is: of a stand-in, the value in the call that is traced."""
    return thing._like.given if isinstance(thing, Weak) else thing


def is_placed(thing: Any) -> TypeGuard[Tensor]:
    """Whether it is a tensor, and no stand-in."""
    return isinstance(thing, Tensor) and not isinstance(thing, Weak)


def is_conditional(thing: Any) -> bool:
    """Whether it is a stand-in inside a branch or a loop. The host cannot check that, since the use may not happen."""
    return isinstance(thing, Weak) and (trace := TRACE.get()) is not None and trace.parent is not None


def number_dtypes(spec: DTypeLike | None, *things: Any) -> list[DType]:
    """What `as_dtype` is to know of these numbers. NumPy's float scalars are weak beside a float tensor."""
    numbers = [
        x for x in things if isinstance(x, Tensor | np.ndarray | np.number) or (spec is not None and type(x) is int)
    ]
    if any(is_placed(x) and x.dtype.kind == "f" for x in numbers):
        numbers = [x for x in numbers if not isinstance(as_given(x), np.floating)]
    return [needed_dtype(classify(x, "a number"), "a number", spec) for x in numbers]


def from_host(function: Callable[[NDArray[Any]], Any], source: Tensor | HostData, name: str, dtype: DType) -> Any:
    """`on_host` for the numbers of something that is not placed, as an array of `dtype`."""

    def apply(given: Any) -> Any:
        data: Any = classify(given, name)
        return function(host_array(data, name, dtype))

    return on_host(apply, source)


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``. With stand-ins it runs on each call, and must always give one type and shape."""
    weak: Any = next((each for each in operands if isinstance(each, Weak)), None)
    return function(*operands) if weak is None else weak._derive(function, list(operands))
