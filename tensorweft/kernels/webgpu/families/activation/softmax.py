"""Softmax and log-softmax: one dispatch along the last axis or a short one, and else reductions and maps."""

import functools

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import with_unit_axes
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.reduction.kernels import reduce
from tensorweft.kernels.webgpu.launch.launcher import apply
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.launch.rows import launch_on_rows
from tensorweft.kernels.webgpu.runtime.array import GpuArray

_TEMPLATE = Template("families/activation/softmax.wgsl")
_LONGEST_STRIDED_ROW = 256
_WEIGHTS = Map(("x", "maximum"), {"f32": "exponential(opaque(x - maximum))"})
_FINISHES = [
    Map(("x", "maximum", "total"), {"f32": expression})
    for expression in ("divide_f32(exponential(opaque(x - maximum)), total)", "opaque(x - maximum) - logarithm(total)")
]


def _softmax(is_log: bool, x: GpuArray, axes: tuple[int, ...], dtype: DType | None = None) -> GpuArray:
    """For long rows, reductions keep more of the GPU busy. Along any axis but the last, one invocation takes a row."""
    if not x.size:
        return x
    if len(axes) == 1 and x.shape[axes[0]] <= (names.LONGEST_ROW if axes[0] == x.ndim - 1 else _LONGEST_STRIDED_ROW):
        return launch_on_rows(_TEMPLATE, x, {}, dtype or x.dtype, axis=axes[0], is_log=is_log)
    kept = with_unit_axes(x.shape, axes)
    maximum = reduce(names.Maximum, x, axes, x.dtype).with_shape(kept)
    total = reduce(names.Add, apply(_WEIGHTS, x.shape, dtypes.float32, x, maximum), axes, dtypes.float32)
    return apply(_FINISHES[is_log], x.shape, dtype or x.dtype, x, maximum, total.with_shape(kept))


register_kernel(names.Softmax, "webgpu")(functools.partial(_softmax, False))
register_kernel(names.LogSoftmax, "webgpu")(functools.partial(_softmax, True))
