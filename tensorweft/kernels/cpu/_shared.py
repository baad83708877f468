"""What the NumPy kernels share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to compute in: float16 is too coarse for more than one step."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype
