"""Convolution as an implicit matmul: the filters are the rows of `a`, and the input's windows the columns of `b`."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, conv_shape
from tensorweft.kernel_names import Conv
from tensorweft.kernels._shared.convolution import placement
from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis
from tensorweft.kernels.webgpu.codegen.storage import wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, MatMulProgram, contract
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader
from tensorweft.kernels.webgpu.launch.launcher import launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_LOADER = Template("families/convolution/im2col_loader.wgsl")
_REUSE = 256
"""If each element of the input and the filters is used this often, it pays to copy both with their channels last, so
that they can be loaded as vec4s."""


@dataclass(frozen=True)
class ConvProgram(MatMulProgram):
    """Launch it with the output (images, groups, slices, filters, positions), a (groups, filters, K), and b.

    b is a strided view of the input, (images, groups, *positions, *K), whose last axes are the channels and the
    window's taps in the order of a's K. N runs over the positions of all images, so a tile may span two.
    """

    channels_last: ClassVar[bool] = False
    """Whether the last axis of b is contiguous channels, in whole vec4s."""

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b = layouts
        rank, columns = (len(b.shape) - 3) // 2, out.shape[0] * out.shape[-1]

        def matrices(x: Layout, shape: Shape, strides: Shape) -> Layout:
            return Layout(x.dtype, (*shape, columns), strides, 0, x.source, False)

        results = {name: matrices(x, x.shape[1:-1], x.strides[1:]) for name, x in {"out": out, **after}.items()}
        windows = matrices(b, (b.shape[1], a.shape[-1]), (b.strides[1], 0, 0))
        shader = super().shader(tuning, results.pop("out"), a, windows, **results)
        uniforms = {f"{name}_stride_image": x.strides[0] for name, x in {"out": out, "b": b, **after}.items()}
        uniforms |= {"positions": out.shape[-1], "b_size_k": math.prod(b.shape[2 + rank :])}
        for axis in range(2, len(b.shape)):
            uniforms |= {f"b_length_{axis}": b.shape[axis], f"b_stride_{axis}": b.strides[axis]}
        loader = _LOADER.fill(
            type=wgsl_type(a.dtype),
            position_axes=range(1 + rank, 1, -1),
            first_k_axis=2 + rank,
            k_axes=range(2 + 2 * rank, 2 + rank, -1),
            channels_last=self.channels_last,
            advance_by=4 if self.channels_last else 1,
        )
        shader = shader.with_parameters(b_loader=loader, is_convolution=True)
        return shader._replace(uniforms={**shader.uniforms, **uniforms})

    def b_loader(self, b: Layout) -> Loader:
        along_k = self.channels_last or not self.tile.shared
        return Loader("b", along_k, vectorized=self.channels_last, special="im2col")

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        shape = layouts[2].shape
        image, group, row = SplitAxis("image"), SplitAxis("group"), SplitAxis("row")
        return [
            [image, group, None, row, SplitAxis("position", math.prod(shape[3 : (len(shape) + 1) // 2]))],
            [group, row, None],
            [image, group, SplitAxis("position"), *[None] * (len(shape) - 3)],
        ]


@dataclass(frozen=True)
class ChannelsLastConvProgram(ConvProgram):
    channels_last: ClassVar[bool] = True


def as_contraction(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> Contraction:
    """The matmul that computes a convolution. Padding, a `spread` or moving the channels last takes a copy of `x`."""
    images, filters, *results = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread)
    channels, window = weight.shape[1], weight.shape[2:]
    covered, sources, targets = placement(x.shape[2:], tuple(results), window, stride, padding, dilation, spread)
    x = x[:, :, *sources]
    positions, spatial = math.prod(results), range(2, x.ndim)
    uses = min(images * positions, weight.size // x.shape[1])
    channels_last = channels % 4 == 0 and x.dtype.itemsize == 4 and uses >= _REUSE
    if channels_last or x.shape[2:] != covered or x.layout.source != "buffer":
        order = (0, *spatial, 1) if channels_last else range(x.ndim)
        shape = tuple((*x.shape[:2], *covered)[axis] for axis in order)
        copy = allocate(x.context, shape, x.dtype) if x.shape[2:] == covered else full(x.context, shape, 0, x.dtype)
        copy = copy.transpose(*map(order.index, range(x.ndim)))
        launch(COPY, copy[:, :, *targets], x)
        x = copy
    image, channel, *pixel = x.layout.strides
    between_windows, between_taps = (tuple(map(operator.mul, pixel, steps)) for steps in (stride, dilation))
    k_shape, k_strides = (channels, *window), (channel, *between_taps)
    if channels_last:
        k_shape, k_strides, weight = (*window, channels), (*between_taps, channel), weight.transpose(0, *spatial, 1)
    a = reshape_in_buffer(weight, (groups, filters // groups, math.prod(k_shape)))
    b_strides = image, channel * channels, *between_windows, *k_strides
    b = x.as_strided((images, groups, *results, *k_shape), b_strides, x.layout.offset)
    kind = ChannelsLastConvProgram if channels_last else ConvProgram
    return Contraction(kind, a, b, (images, *a.shape[:2], positions), images * positions)


@register_kernel(Conv, "webgpu")
def conv(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> GpuArray:
    shape = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread)
    if 0 in shape or not weight.size:
        return full(x.context, shape, 0, x.dtype)
    return contract(as_contraction(x, weight, stride, padding, dilation, spread, groups), x.dtype).with_shape(shape)
