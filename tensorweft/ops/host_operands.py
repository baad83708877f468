"""Under jit a Python number or a NumPy array arrives as a stand-in, on which ops can still work on the host."""

from collections.abc import Callable
from typing import Any, TypeGuard

from numpy.typing import NDArray

from tensorweft.engine.dtypes import DType
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.convert import HostData, Weak, classify, host_array


def as_given(thing: Any) -> Any:
    """For asking what type it is: of a stand-in, the value in the call that is traced."""
    return thing._like.given if isinstance(thing, Weak) else thing


def is_placed(thing: Any) -> TypeGuard[Tensor]:
    """Whether it is a tensor, and no stand-in."""
    return isinstance(thing, Tensor) and not isinstance(thing, Weak)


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
