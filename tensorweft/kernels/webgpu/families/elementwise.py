"""The elementwise kernels. Each is a `Map` of its row in `codegen/expressions.py`."""

from tensorweft import kernel_names as names
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import elementwise_result
from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.engine.shapes import broadcast_shapes
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, NEXT_AFTER
from tensorweft.kernels.webgpu.launch.launcher import apply, launch, launch_planned
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray

PROGRAMS = {name: Map(names.SIGNATURES[name][0], table, name != names.Cast) for name, table in EXPRESSIONS.items()}
_NEXT_AFTER = {dtype: Map(("a", "b"), {"f32": expression}) for dtype, expression in NEXT_AFTER.items()}


def unary_kernel(name: str, program: Map) -> Kernel:
    return lambda x: apply(program, x.shape, elementwise_result(name, x.dtype), x)


def _binary(name: str, program: Map) -> Kernel:
    overwriting = Map(program.inputs, program.expressions, typed=True, in_place=True)

    def kernel(a: GpuArray, b: GpuArray, out: GpuArray | None = None) -> GpuArray:
        if out is not None:
            launch(overwriting, out, b)
            return out
        context, key = a.context, (kernel, a.layout, b.layout)
        if known := context.plans.get(key):  # a shortcut, since a small op's time is mostly Python's
            layout, nbytes, plan = known
            out = GpuArray(context, context.allocate(nbytes), layout)
            launch_planned(plan, context, (out, a, b))
            return out
        out = apply(program, broadcast_shapes(a.shape, b.shape), elementwise_result(name, a.dtype), a, b)
        with context.lock:
            if plan := context.plans.get((program, out.layout, a.layout, b.layout)):
                context.plans.keep(key, (out.layout, out.storage.nbytes, plan))
        return out

    return kernel


for name, program in PROGRAMS.items():
    if name in names.ELEMENTWISE and program.inputs == ("x",):
        register_kernel(name, "webgpu")(unary_kernel(name, program))
    elif program.inputs == ("a", "b"):
        register_kernel(name, "webgpu", in_place=name not in names.RETYPING)(_binary(name, program))


@register_kernel(names.Cast, "webgpu")
def cast(x: GpuArray, dtype: DType) -> GpuArray:
    return x if x.dtype is dtype else apply(PROGRAMS[names.Cast], x.shape, dtype, x)


@register_kernel(names.Where, "webgpu")
def where(condition: GpuArray, a: GpuArray, b: GpuArray) -> GpuArray:
    return apply(PROGRAMS[names.Where], broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype, condition, a, b)


@register_kernel(names.Clip, "webgpu")
def clip(x: GpuArray, low: GpuArray, high: GpuArray) -> GpuArray:
    return apply(PROGRAMS[names.Clip], broadcast_shapes(x.shape, low.shape, high.shape), x.dtype, x, low, high)


@register_kernel(names.NextAfter, "webgpu")
def nextafter(a: GpuArray, b: GpuArray, among: DType) -> GpuArray:
    return apply(_NEXT_AFTER[among.name], broadcast_shapes(a.shape, b.shape), among, a, b)
