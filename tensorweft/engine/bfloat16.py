"""bfloat16 on the host, where NumPy has no such type: the upper 16 bits of a float32."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

BITS = np.dtype([("bfloat16", np.uint16)])
"""How it is stored: as a structured dtype, so that NumPy can move the elements but refuses to compute on them."""


def widen(bits: NDArray[Any]) -> NDArray[np.float32]:
    """Convert to float32, which is exact."""
    words = bits.view(np.uint16).astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def narrow(values: NDArray[Any]) -> NDArray[Any]:
    """Convert to bfloat16, rounding to nearest with ties to even."""
    floats = np.array(values, np.float32, ndmin=1)
    words = floats.view(np.uint32)
    rounded = (words + 0x7FFF + (words >> 16 & 1)) >> 16
    return np.where(np.isnan(floats), words >> 16 | 0x40, rounded).astype(np.uint16).view(BITS).reshape(values.shape)


@functools.cache
def public_dtype() -> np.dtype[Any]:
    """The NumPy dtype that users see: ml_dtypes's where that is installed, else float32."""
    try:
        import ml_dtypes
    except ImportError:
        return np.dtype(np.float32)
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def export(bits: NDArray[Any]) -> NDArray[Any]:
    """The elements in the dtype that users see."""
    return widen(bits) if public_dtype() == np.float32 else bits.view(public_dtype())
