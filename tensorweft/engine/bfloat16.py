"""bfloat16 on the host, where NumPy has no such type: the upper 16 bits of a float32."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

BITS = np.dtype([("bfloat16", np.uint16)])
"""A record type, so that NumPy moves such elements and refuses to compute on them."""


def widen(bits: NDArray[Any]) -> NDArray[np.float32]:
    words = bits.view(np.uint16).astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def narrow(values: NDArray[Any]) -> NDArray[Any]:
    """Round to nearest, ties to even."""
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
    return widen(bits) if public_dtype() == np.float32 else bits.view(public_dtype())
