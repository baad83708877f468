"""Pooling, with an invocation for each window. Windows get three axes here, so one shader serves all ranks."""

import functools
import math

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, pool_shape
from tensorweft.kernel_names import Add, AvgPool, Maximum, MaxPool
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import StepProgram, reads, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota

_AXES = ("d", "h", "w")
_OPERANDS = [
    writes("out", "b", "c", "i", "j", "k"),
    reads("x", "b", "c", *_AXES),
    reads("d_start", "i"),
    reads("h_start", "j"),
    reads("w_start", "k"),
]


@functools.lru_cache(maxsize=256)
def _pooling_step(dtype: DType, taps: int, averages: bool, with_position: bool = False) -> StepProgram:
    """Cached, since the launcher finds a step's plans by its identity."""
    accumulator = Accumulator(Add if averages else Maximum, dtype)
    parameters = accumulator.parameters(dtype, with_position=with_position, compensates=averages)
    if dtype.kind == "i" and dtype.itemsize < 4 and not averages:  # the maximum of a window of padding alone
        parameters["identity"] = str(-(2 ** (8 * dtype.itemsize - 1)))
    template, tiles = Template("families/pooling/pool.wgsl"), {"b": 1, "c": 1, "i": 1, "j": 1, "k": 1}
    return StepProgram(template, _OPERANDS, tiles, 64 * taps, axes=_AXES, averages=averages, **parameters)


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
    pool = _pooling_step(x.dtype, math.prod(window), averages=False, with_position=positions)
    return _pool(x, dtypes.int32 if positions else dtype or x.dtype, pool, window, stride, padding, dilation, padding)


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
    pool = _pooling_step(x.dtype, math.prod(window), averages=True)
    return _pool(x, dtype or x.dtype, pool, window, stride, padding, dilation, counted)


def _pool(
    x: GpuArray,
    dtype: DType,
    pool: StepProgram,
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
    pool(out.with_shape(planes + counts), reshape_in_buffer(x, planes + missing + x.shape[-rank:]), *starts, **uniforms)
    return out
