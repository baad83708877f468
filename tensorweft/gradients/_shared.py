"""What the rules of several families use."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._parts import Part

Needed: TypeAlias = frozenset[str]
"""The names of the inputs whose cotangents are needed."""
Pullbacks: TypeAlias = dict[str, Callable[[Any], Tensor | Part] | list[Callable[[Any], Tensor]]]
"""For each input, a function from `dy` to its cotangent, or a list of those for a list."""
Backward: TypeAlias = Callable[[Any], dict[str, Tensor]]
"""One function from `dy` to the cotangents of all the needed inputs."""


def no_gradient(y: Tensor, needed: Needed, /, **arguments: Any) -> Pullbacks:
    """For a kernel through which no gradient flows. With no rule at all, a tape would run its decomposition instead."""
    return {}
