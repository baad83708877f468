import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.kernels.cpu._shared import Array, accumulator

register_kernel(Relu, "cpu")(lambda x: np.maximum(x, False))  # False takes any dtype


def _below_zero(x: Array, axes: tuple[int, ...]) -> Array:
    top = np.maximum.reduce(x, axes, keepdims=True, initial=-np.inf)
    shifted: Array = np.subtract(x, top, dtype=accumulator(x.dtype))
    return shifted


@register_kernel(Softmax, "cpu")
def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    weights: Array = np.exp(_below_zero(x, axes))
    weights /= np.add.reduce(weights, axes, keepdims=True)
    return weights.astype(x.dtype, copy=False)


@register_kernel(LogSoftmax, "cpu")
def log_softmax(x: Array, axes: tuple[int, ...]) -> Array:
    shifted = _below_zero(x, axes)
    shifted -= np.log(np.add.reduce(np.exp(shifted), axes, keepdims=True))
    return shifted.astype(x.dtype, copy=False)
