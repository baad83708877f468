"""Building blocks of neural networks. Names, arguments and layouts are PyTorch's."""

from tensorweft.ops.activation import log_softmax, relu, softmax
from tensorweft.ops.attention import scaled_dot_product_attention
from tensorweft.ops.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from tensorweft.ops.weights import QuantizedWeight, dequantize, embedding, linear, quantize

__all__ = [
    "QuantizedWeight",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dequantize",
    "embedding",
    "linear",
    "log_softmax",
    "quantize",
    "relu",
    "scaled_dot_product_attention",
    "softmax",
]
