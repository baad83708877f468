"""Under jit a Python number or a NumPy array arrives as a stand-in, on which ops can still work on the host."""

from collections.abc import Callable
from typing import Any

from tensorweft.ops.convert import Weak


def as_given(thing: Any) -> Any:
    """For asking what type it is: of a stand-in, the value in the call that is traced."""
    return thing._like.data if isinstance(thing, Weak) else thing


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``. With stand-ins it runs on each call, and must always give one type and shape."""
    weak: Any = next((each for each in operands if isinstance(each, Weak)), None)
    return function(*operands) if weak is None else weak._derive(function, list(operands))
