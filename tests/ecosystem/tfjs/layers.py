"""Products, convolution, pooling and normalization."""

import functools
import math

import tensorweft as tw
from tests.ecosystem.tfjs.elementwise import prelu
from tests.ecosystem.tfjs.layouts import as_given, channels_first, gradient, padding


def matmul(a, b, transpose_a=False, transpose_b=False):
    return tw.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)


def convolve(x, weight, groups, strides, pad, data_format="NHWC", dilations=1, **rounding):
    """`weight` is (*window, channels / groups, filters)."""
    x, window = channels_first(x, data_format), list(weight.shape[:-2])
    sides = padding(x.shape[2:], window, strides, dilations, pad, data_format, **rounding)
    function = {2: tw.nn.conv2d, 3: tw.nn.conv3d}[len(window)]
    return as_given(
        function(x, tw.moveaxis(weight, (-1, -2), (0, 1)), None, strides, sides, dilations, groups), data_format
    )


def conv(x, filter, **attrs):
    return convolve(x, filter, 1, **attrs)


def depthwise(x, filter, **attrs):
    *window, channels, multiplier = filter.shape
    return convolve(x, filter.reshape(*window, 1, channels * multiplier), channels, **attrs)


def of_input(forward, dy, filter, input_shape, **attrs):
    return gradient(lambda x: forward(x, filter, **attrs), tw.zeros(input_shape), dy)


def of_filter(forward, x, dy, filter_shape, **attrs):
    return gradient(lambda filter: forward(x, filter, **attrs), tw.zeros(filter_shape), dy)


def fused(forward, bias=None, prelu_activation_weights=None, activation="linear", leakyrelu_alpha=0.2, **arguments):
    def along_channels(vector):
        return vector[:, None, None] if vector.ndim == 1 and arguments.get("data_format") == "NCHW" else vector

    y = forward(**arguments)
    y = y if bias is None else y + along_channels(bias)
    if activation == "prelu":
        return prelu(y, along_channels(prelu_activation_weights))
    if activation == "leakyrelu":
        return tw.nn.leaky_relu(y, leakyrelu_alpha)
    return y if activation == "linear" else getattr(tw.nn, activation)(y)


def pool(function, x, filter_size, strides, pad, data_format="NHWC", dilations=1, **rounding):
    x = channels_first(x, data_format)
    sides = padding(x.shape[2:], filter_size, strides, dilations, pad, data_format, **rounding)
    return as_given(function(x, filter_size, strides, sides, dilation=dilations), data_format)


def of_pooled(function, dy, input, output=None, **attrs):
    return gradient(lambda x: pool(function, x, **attrs), input, dy)


def max_pool_with_argmax(x, include_batch_in_index=False, **attrs):
    """The positions count through the channels too."""
    in_plane = pool(lambda *args, **options: tw.nn.max_pool2d(*args, **options, return_indices=True)[1], x, **attrs)
    first = tw.arange(len(x)).reshape(-1, 1, 1, 1) * (math.prod(x.shape[1:]) * include_batch_in_index)
    return pool(tw.nn.max_pool2d, x, **attrs), first + in_plane * x.shape[3] + tw.arange(x.shape[3])


def dilation(x, filter, strides, pad, dilations=1):
    x, weight = channels_first(x), tw.moveaxis(filter, -1, 0)
    sides = padding(x.shape[2:], list(weight.shape[1:]), strides, dilations, pad)
    return as_given(tw.nn.dilation2d(x, weight, strides, sides, dilations))


def batch_norm(x, mean, variance, scale=None, offset=None, variance_epsilon=1e-3):
    """The parameters may cover several last axes, which are then the channels."""
    given = mean, variance, scale, offset
    shape = x.shape[x.ndim - max(each.ndim for each in given if each is not None) :]
    vectors = (each if each is None else tw.broadcast_to(each, shape).ravel() for each in given)
    return tw.nn.batch_norm(x.reshape(-1, math.prod(shape)), *vectors, eps=variance_epsilon).reshape(x.shape)


def local_response(x, depth_radius=5, bias=1, alpha=1, beta=0.5):
    size = 2 * depth_radius + 1
    return as_given(tw.nn.local_response_norm(channels_first(x), size, alpha * size, beta, bias))


def depth_to_space(x, block_size, data_format="NHWC"):
    return as_given(tw.nn.depth_to_space(channels_first(x, data_format), block_size), data_format)


def of_blocks(function, x, block_shape, sides):
    """The spatial axes follow the batch there, and come last here."""
    theirs, ours = range(1, len(block_shape) + 1), range(-len(block_shape), 0)
    return tw.moveaxis(function(tw.moveaxis(x, theirs, ours), block_shape, sides), ours, theirs)


POOLS = {
    "AvgPool": functools.partial(tw.nn.avg_pool2d, count_include_pad=False),
    "AvgPool3D": functools.partial(tw.nn.avg_pool3d, count_include_pad=False),
    "MaxPool": tw.nn.max_pool2d,
    "MaxPool3D": tw.nn.max_pool3d,
}
KERNELS = {
    **{name: functools.partial(pool, function) for name, function in POOLS.items()},
    # The gradients of averages count the padding, though the averages do not.
    "AvgPool3DGrad": functools.partial(of_pooled, tw.nn.avg_pool3d),
    "AvgPoolGrad": functools.partial(of_pooled, tw.nn.avg_pool2d),
    "MaxPool3DGrad": functools.partial(of_pooled, tw.nn.max_pool3d),
    "MaxPoolGrad": functools.partial(of_pooled, tw.nn.max_pool2d),
    "BatchMatMul": matmul,
    "BatchToSpaceND": lambda x, block_shape, crops: of_blocks(tw.nn.batch_to_space, x, block_shape, crops),
    "Conv2D": conv,
    "Conv2DBackpropFilter": functools.partial(of_filter, conv),
    "Conv2DBackpropInput": functools.partial(of_input, conv),
    "Conv3D": conv,
    "Conv3DBackpropFilterV2": functools.partial(of_filter, conv),
    "Conv3DBackpropInputV2": functools.partial(of_input, conv),
    "DepthToSpace": depth_to_space,
    "DepthwiseConv2dNative": depthwise,
    "DepthwiseConv2dNativeBackpropFilter": functools.partial(of_filter, depthwise),
    "DepthwiseConv2dNativeBackpropInput": functools.partial(of_input, depthwise),
    "Dilation2D": dilation,
    "Dilation2DBackpropFilter": lambda x, filter, dy, **attrs: gradient(lambda w: dilation(x, w, **attrs), filter, dy),
    "Dilation2DBackpropInput": lambda x, filter, dy, **attrs: gradient(lambda x: dilation(x, filter, **attrs), x, dy),
    "FusedBatchNorm": batch_norm,
    "FusedConv2D": functools.partial(fused, conv),
    "FusedDepthwiseConv2D": functools.partial(fused, depthwise),
    "LRN": local_response,
    "LRNGrad": lambda x, y, dy, **attrs: gradient(lambda x: local_response(x, **attrs), x, dy),
    "MaxPoolWithArgmax": max_pool_with_argmax,
    "Softmax": lambda logits, dim=-1: tw.nn.softmax(logits, dim),
    "SpaceToBatchND": lambda x, block_shape, paddings: of_blocks(tw.nn.space_to_batch, x, block_shape, paddings),
    "_FusedMatMul": functools.partial(fused, matmul),
}
