"""The Conv kernel."""

import math

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, conv_shape
from tensorweft.kernel_names import Conv
from tensorweft.kernels._shared.convolution import axes_of
from tensorweft.kernels.webgpu.families.convolution.direct import as_direct
from tensorweft.kernels.webgpu.families.convolution.implicit import as_matmul, padded
from tensorweft.kernels.webgpu.families.convolution.taps import fits_32_bits
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, contract
from tensorweft.kernels.webgpu.runtime.array import GpuArray


def as_contraction(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> Contraction:
    """The kernel that computes a convolution, and its operands."""
    axes = axes_of(x.shape, weight.shape, stride, padding, dilation, spread)
    # The launcher cuts between the rows of an image only in a view of its windows, which must lie within the input.
    largest = max(math.prod(x.shape[1:]) // groups, math.prod(axis.results for axis in axes))
    stays_whole = largest * x.dtype.itemsize <= x.context.limits.binding_size
    x = x.with_shape((x.shape[0], groups, *weight.shape[1:2], *x.shape[2:]))
    weight = weight.with_shape((groups, weight.shape[0] // groups, *weight.shape[1:]))
    if x.size and stays_whole and all(map(fits_32_bits, axes)):
        return as_direct(x, weight, axes) or as_matmul(x, weight, axes)
    x, axes = padded(x, axes)
    return as_matmul(x, weight, axes)


@register_kernel(Conv, "webgpu")
def conv(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> GpuArray:
    shape = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread)
    if 0 in shape or not weight.size:
        return full(x.context, shape, 0, x.dtype)
    return contract(as_contraction(x, weight, stride, padding, dilation, spread, groups), x.dtype).with_shape(shape)
