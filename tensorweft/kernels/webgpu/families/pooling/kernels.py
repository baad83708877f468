"""An invocation walks one window, in place. Every window has three axes here, so one shader serves all ranks."""

import math
from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, pool_shape
from tensorweft.kernel_names import Add, AvgPool, Maximum, MaxPool
from tensorweft.kernels.webgpu.families.reduction.accumulators import Totals
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import Step, grid
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota

_AXES = "dhw"
_OPERANDS = "=out:bcijk x:bcdhw d_start:i h_start:j w_start:k"


@register_kernel(MaxPool, "webgpu")
def max_pool(
    x: GpuArray,
    window: Shape,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    positions: bool,
    dtype: DType | None = None,
) -> GpuArray:
    holes = {**Totals(Maximum, x.dtype).holes(x.dtype, finds=positions), "averages": False}
    if x.dtype.kind == "i" and x.dtype.itemsize < 4:  # what a window that holds nothing stores
        holes["identity"] = str(-(2 ** (8 * x.dtype.itemsize - 1)))
    return _pool(x, dtypes.int32 if positions else dtype or x.dtype, holes, window, stride, padding, dilation, padding)


@register_kernel(AvgPool, "webgpu")
def avg_pool(
    x: GpuArray,
    window: Shape,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    counted: Pairs,
    dtype: DType | None = None,
) -> GpuArray:
    holes = {**Totals(Add, x.dtype).holes(x.dtype, compensates=True), "averages": True}
    return _pool(x, dtype or x.dtype, holes, window, stride, padding, dilation, counted)


def _pool(
    x: GpuArray,
    dtype: DType,
    holes: dict[str, Any],
    window: Shape,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    counted: Pairs,
) -> GpuArray:
    out, rank = allocate(x.context, pool_shape(x.shape, window, stride, padding, dilation), dtype), len(window)
    if not out.size:
        return out
    planes, missing = (math.prod(x.shape[: -rank - 1]), x.shape[-rank - 1]), (1,) * (3 - rank)
    counts, starts, uniforms = missing + out.shape[-rank:], [], dict[str, int]()
    axes = [(1, 1, (0, 0), 1, (0, 0))] * len(missing) + [*zip(window, stride, padding, dilation, counted, strict=True)]
    for axis, count, (size, step, sides, gap, (before, after)) in zip(_AXES, counts, axes, strict=True):
        starts.append(iota(x.context, ()).as_strided((count,), (step,), -sides[0], dtypes.int32))
        uniforms |= {f"{axis}_taps": size, f"{axis}_gap": gap, f"{axis}_before": before, f"{axis}_after": after}
    filled = (*holes.items(), ("axes", tuple(_AXES)))
    pool = Step("pool accumulator", _OPERANDS, grid(b=1, c=1, i=1, j=1, k=1), filled, 64 * math.prod(window))
    pool(out.with_shape(planes + counts), reshape_in_buffer(x, planes + missing + x.shape[-rank:]), *starts, **uniforms)
    return out
