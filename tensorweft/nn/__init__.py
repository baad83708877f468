"""Building blocks of neural networks. Names, arguments and layouts are PyTorch's."""

from tensorweft.nn._containers import ModuleList, Sequential
from tensorweft.nn._convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from tensorweft.nn._linear import Embedding, Linear, quantize_weights
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import shapes_only
from tensorweft.ops.activation import log_softmax, relu, softmax
from tensorweft.ops.attention import scaled_dot_product_attention
from tensorweft.ops.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from tensorweft.ops.weights import QuantizedWeight, dequantize, embedding, linear, quantize

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Embedding",
    "Linear",
    "Module",
    "ModuleList",
    "QuantizedWeight",
    "Sequential",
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
    "quantize_weights",
    "relu",
    "scaled_dot_product_attention",
    "shapes_only",
    "softmax",
]
