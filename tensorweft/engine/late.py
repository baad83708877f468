"""The one import that points up: Tensor's methods reach the ops through it, and `bincount` reaches `sparse/`.

The ops import the engine, so `tw` is still incomplete here. Use its attributes only inside functions. The methods take
and return what the ops do, so the types for their annotations come from here too.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw

__all__ = ["HostLike", "Tensor", "TensorLike", "tw"]

HostLike: TypeAlias = NDArray[Any] | np.generic | complex | Sequence[Any]
"""What an op accepts in place of a tensor."""

if TYPE_CHECKING:
    from tensorweft import Tensor

    TensorLike: TypeAlias = Tensor | HostLike
