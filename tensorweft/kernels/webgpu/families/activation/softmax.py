import functools

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import with_unit_axes
from tensorweft.kernels.webgpu.families.reduction.kernels import reduce
from tensorweft.kernels.webgpu.launch.launcher import apply
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.launch.rows import Rows
from tensorweft.kernels.webgpu.runtime.array import GpuArray

_WEIGHTS = Map(("x", "top"), {"f32": "exponential(opaque(x - top))"})
_FINISHES = [
    Map(("x", "top", "total"), {"f32": expression})
    for expression in ("divide_f32(exponential(opaque(x - top)), total)", "opaque(x - top) - logarithm(total)")
]


def _softmax(takes_logs: bool, x: GpuArray, axes: tuple[int, ...], dtype: DType | None = None) -> GpuArray:
    """Along other axes than the last, and for long rows, reductions keep more of the GPU busy."""
    if not x.size:
        return x
    if axes == (x.ndim - 1,) and x.shape[-1] <= names.LONGEST_ROW:
        return Rows("softmax", (("takes_logs", takes_logs),))(x, dtype=dtype)
    kept = with_unit_axes(x.shape, axes)
    top = reduce(names.Maximum, x, axes, x.dtype).with_shape(kept)
    total = reduce(names.Add, apply(_WEIGHTS, x.shape, dtypes.float32, x, top), axes, dtypes.float32)
    return apply(_FINISHES[takes_logs], x.shape, dtype or x.dtype, x, top, total.with_shape(kept))


register_kernel(names.Softmax, "webgpu")(functools.partial(_softmax, False))
register_kernel(names.LogSoftmax, "webgpu")(functools.partial(_softmax, True))
