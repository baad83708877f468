"""What the rules of several families use."""

from typing import Any

from tensorweft.engine.registry import Thunks
from tensorweft.engine.tensor import Tensor


def no_gradient(dy: Tensor, y: Tensor, /, **arguments: Any) -> Thunks:
    """For a kernel through which no gradient flows. With no rule at all, a tape would run its decomposition instead."""
    return {}
