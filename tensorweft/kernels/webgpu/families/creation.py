"""Fill and Arange, as elementwise programs."""

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import Arange, Fill
from tensorweft.kernels.webgpu.launch.launcher import apply
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, constant, iota
from tensorweft.kernels.webgpu.runtime.context import KernelContext

_WHOLE_STEPS = Map(
    ("i", "start", "stride"),
    {"u32": "start + i * stride", "uint64": "add64(start, multiply64(uint64(i, 0u), stride))"},
)
_FLOAT_STEPS = Map(
    ("i", "start", "start_rest", "stride", "stride_rest"),
    {"f32": "progression(i, vec2f(start, start_rest), vec2f(stride, stride_rest))"},
)


@register_kernel(Fill, "webgpu")
def fill(x: GpuArray, shape: Shape) -> GpuArray:
    return apply(COPY, shape, x.dtype, x)


def full(context: KernelContext, shape: Shape, value: float, dtype: DType) -> GpuArray:
    return fill(constant(context, value, dtype), shape)


@register_kernel(Arange, "webgpu")
def arange(start: float, step: float, size: int, dtype: DType, device: KernelContext) -> GpuArray:
    if dtype.kind in "iu":
        word = dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
        terms = [constant(device, each % 2 ** (8 * word.itemsize), word) for each in (start, step)]
        return apply(_WHOLE_STEPS, (size,), dtype, iota(device, (size,)), *terms)
    terms = [constant(device, part, dtypes.float32) for each in (start, step) for part in _split(each)]
    return apply(_FLOAT_STEPS, (size,), dtype, iota(device, (size,)), *terms)


def _split(number: float) -> tuple[float, float]:
    """The nearest float32, and the remainder."""
    rounded = float(host.cast(np.array(float(number)), dtypes.float32))
    return rounded, number - rounded
