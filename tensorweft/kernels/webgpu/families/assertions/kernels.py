"""The kernel that looks for bad data. It writes what it finds to the status words, and a later read raises the
error."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.deferred_errors import Failure
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import broadcast_shapes
from tensorweft.kernel_names import Assert
from tensorweft.kernels.webgpu.codegen.expressions import conversion
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import TYPES, Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, dense
from tensorweft.kernels.webgpu.runtime.status import WORDS
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/assertions/assert.wgsl")
_STATUS, _RESULT = dense((WORDS,), dtypes.uint32), dense((), dtypes.bool_, "constant")
STATUS_OPERAND = Operand("status", dtypes.uint32, "atomic")
_FLOAT_BITS = {"f32": "uint64(bitcast<u32>(x), 0u)", "complex64": "bitcast<vec2u>(x)"}


class Assertion(NamedTuple):
    """Launch it with the status words, and then the `inputs`, which broadcast."""

    number: int
    bounds: tuple[int, int] | None
    dtype: DType
    inputs: tuple[str, ...]
    element: str = "x_load(offsets.x)"
    mask: str = "true"

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        given = dict(zip(self.inputs, layouts[1:], strict=True))
        shape, kind = broadcast_shapes(*(each.shape for each in given.values())), wgsl_type(self.dtype)
        operands = [STATUS_OPERAND, *(Operand(name, x.dtype) for name, x in given.items())]
        to_bits = _FLOAT_BITS.get(kind) or conversion(kind, "int64")
        code = _TEMPLATE.fill(
            definitions="", element=self.element, mask=self.mask, to_bits=to_bits, has_bounds=bool(self.bounds)
        )
        uniforms = {"number": self.number, "span": tuning.indexed_span}
        if self.bounds:
            low, high = self.bounds
            for name, number in (("shift", -low), ("width", high - low)):
                uniforms |= {f"{name}_low": number, f"{name}_high": number >> 32}
        space = IndexSpace.over(shape, {name: x.strides_in(shape) for name, x in given.items()})
        invocations = ceil_divide(dense(shape, self.dtype).size, tuning.indexed_span)
        return Shader(code, operands, space, uniforms, invocations, work=64 * tuning.indexed_span)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[None], *(aligned_axes(layout.shape) for layout in layouts[1:])]


def status_for(context: KernelContext, failure: Failure, dtype: DType) -> tuple[int, GpuArray]:
    """The number that a shader writes for this failure, and the status words. Hold the lock until the shader is
    queued."""
    number = hash((failure, dtype.name)) % 2**32
    return number, GpuArray(context, context.status({number: (failure, TYPES[dtype].computed_as)}), _STATUS)


def unused_result(context: KernelContext) -> GpuArray:
    """The 0-d False that the Assert kernel returns, in no buffer."""
    return GpuArray(context, Constant(), _RESULT)


@register_kernel(Assert, "webgpu")
def assert_(x: GpuArray, mask: GpuArray | None = None, *, bounds: tuple[int, int] | None, failure: Failure) -> GpuArray:
    context = x.context
    if not x.size or (mask and not mask.size):  # as in an empty batch
        return unused_result(context)
    with context.lock:
        number, status = status_for(context, failure, x.dtype)
        if mask is None:
            launch(Assertion(number, bounds, x.dtype, ("x",)), status, x)
        else:
            launch(Assertion(number, bounds, x.dtype, ("x", "mask"), mask="mask_load(offsets.mask)"), status, x, mask)
    return unused_result(context)
