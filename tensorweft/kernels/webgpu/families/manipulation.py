"""Reshaping, transposing, broadcasting, bitcasts and concatenation. Most results are views, and take no dispatch."""

from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, along, bitcast_shape, with_length
from tensorweft.kernel_names import Bitcast, BroadcastTo, Concatenate, Reshape, Transpose
from tensorweft.kernels.webgpu.launch.launcher import compact, launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import broadcast, dense, reshaped, transposed

register_kernel(BroadcastTo, "webgpu")(lambda x, shape: x.view(broadcast(x.layout, shape)))
register_kernel(Transpose, "webgpu")(lambda x, axes: x.view(transposed(x.layout, axes)))


@register_kernel(Reshape, "webgpu")
def reshape(x: GpuArray, shape: Shape) -> GpuArray:
    if x.size == 0:
        return allocate(x.context, shape, x.dtype)
    layout = reshaped(x.layout, shape)
    return x.view(layout) if layout else compact(x).with_shape(shape)


@register_kernel(Concatenate, "webgpu")
def concatenate(xs: list[GpuArray], axis: int) -> GpuArray:
    first, start = xs[0], 0
    out = allocate(first.context, with_length(first.shape, axis, sum(x.shape[axis] for x in xs)), first.dtype)
    for x in xs:
        launch(COPY, out.sliced(along(out.shape, axis, range(start, start + x.shape[axis]))), x)
        start += x.shape[axis]
    return out


@register_kernel(Bitcast, "webgpu")
def bitcast(x: GpuArray, dtype: DType) -> GpuArray:
    shape = bitcast_shape(x.shape, x.dtype.itemsize, dtype.itemsize)
    if x.size == 0:
        return allocate(x.context, shape, dtype)
    if not (x.layout.source == "buffer" and x.layout.whole and x.layout.contiguous):
        x = compact(x)
    return x.view(dense(shape, dtype))
