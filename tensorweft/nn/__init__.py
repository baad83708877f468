"""Building blocks of neural networks."""

from tensorweft.ops.activation import log_softmax, relu, softmax

__all__ = ["log_softmax", "relu", "softmax"]
