import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Correlate
from tensorweft.kernels.cpu._shared import Array


@register_kernel(Correlate, "cpu")
def correlate(a: Array, b: Array, start: int, size: int) -> Array:
    shorter, longer = sorted((a.size, b.size))
    if size == longer - shorter + 1:
        return np.convolve(a, b[::-1], "valid")
    if (start, size) == ((shorter - 1) // 2, longer):
        return np.convolve(a, b[::-1], "same")
    return np.convolve(a, b[::-1])[start : start + size]
