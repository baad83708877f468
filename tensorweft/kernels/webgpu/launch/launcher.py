"""Running a program on arrays of any size.

An operand that is larger than a binding is spread over several. If a shader cannot have that many bindings, the launch
is cut in halves along one of the program's split axes, again and again. An operand whose elements lie so far apart that
no cut helps is first copied to a compact array.
"""

from collections.abc import Sequence

from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape, along
from tensorweft.kernels.webgpu.codegen.program import GpuProgram, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.launch.map import COPY, Map
from tensorweft.kernels.webgpu.launch.planning import Plan, binding_starts, make_plan
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, reshaped


def launch(program: GpuProgram, *arrays: GpuArray) -> None:
    """Queue a program. The first array is its output, and nothing runs if that is empty.

    No array that is written may share a buffer with another of the arrays.
    """
    context = arrays[0].context
    key = (program, *[array.layout for array in arrays])
    plan = context.plans.get(key)
    if plan is None:
        if arrays[0].size == 0:
            return
        plan = make_plan(context, program, [array.layout for array in arrays])
        if plan is None:
            return _launch_in_pieces(program, arrays)
        with context.lock:
            context.plans.keep(key, plan)
    launch_planned(plan, context, arrays)


def launch_planned(plan: Plan, context: KernelContext, arrays: Sequence[GpuArray]) -> None:
    """`launch`, for arrays with the layouts that `plan` was made for."""
    pipeline, bindings, buffer_operands, constant_operands, uniforms, groups, cost = plan
    buffers = [arrays[i].storage.buffer for i in buffer_operands]
    constants = constant_operands and [arrays[i].storage for i in constant_operands]
    if groups:
        context.dispatch(pipeline, bindings, buffers, uniforms, groups, cost, constants)


def apply(program: Map, shape: Shape, dtype: DType, *inputs: GpuArray) -> GpuArray:
    """A new array with the values of an elementwise program."""
    out = allocate(inputs[0].context, shape, dtype)
    launch(program, out, *inputs)
    return out


def compact(x: GpuArray) -> GpuArray:
    """A row-major copy."""
    return apply(COPY, x.shape, x.dtype, x)


def packed(x: GpuArray) -> GpuArray:
    """`x` if its elements start a buffer in row-major order, and else such a copy."""
    return x if x.layout.packed else compact(x)


def reshape_in_buffer(x: GpuArray, shape: Shape) -> GpuArray:
    """`x` with another shape and its elements in a buffer: a view if there is one, else a copy."""
    layout = reshaped(x.layout, shape) if x.layout.source == "buffer" else None
    return x.view(layout) if layout else compact(x).with_shape(shape)


def _launch_in_pieces(program: GpuProgram, arrays: Sequence[GpuArray]) -> None:
    limits = arrays[0].context.limits
    layouts = [array.layout for array in arrays]
    axes = program.split_axes(*layouts)
    bindings_of = [len(binding_starts(layout, limits.binding_size)) for layout in layouts]
    too_wide = sum(bindings_of) > limits.bindings  # else an operand has too many elements to count in 32 bits
    for i in sorted(range(len(arrays)), key=lambda i: (bindings_of[i] * too_wide, layouts[i].size), reverse=True):
        layout, width = layouts[i], layouts[i].dtype.itemsize
        scattered = _narrowest_extent(layout, axes[i]) * width > limits.binding_size
        if scattered and bindings_of[i] > ceil_divide(layout.size * width, limits.binding_size) == 1:
            return _launch_on_copy(program, arrays, i)
        cuts = [
            (length // axis.unit if scattered or not too_wide else abs(stride) * length, axis, length)
            for axis, length, stride in zip(axes[i], layout.shape, layout.strides, strict=True)
            if axis and length > axis.unit
        ]
        if cuts:
            _, axis, length = max(cuts, key=lambda cut: cut[0])
            return _launch_halves(program, arrays, axes, axis, ceil_divide(length, axis.unit))
    raise invalid(
        MemoryError,
        f"a shader on this GPU has at most {limits.bindings} bindings of {limits.binding_size:,} bytes, too few for "
        f"operands of shapes {[layout.shape for layout in layouts]}. Work on them in parts.",
    )


def _narrowest_extent(layout: Layout, axes: Sequence[SplitAxis | None]) -> int:
    """How many addresses the operand spans once it is cut as small as can be."""
    return 1 + sum(
        abs(stride) * (min(length, axis.unit if axis else length) - 1)
        for axis, length, stride in zip(axes, layout.shape, layout.strides, strict=True)
    )


def _launch_halves(
    program: GpuProgram,
    arrays: Sequence[GpuArray],
    axes: Sequence[Sequence[SplitAxis | None]],
    cut: SplitAxis,
    units: int,
) -> None:
    middle = units // 8 * 4 or units // 2  # a multiple of 4 keeps vec4s aligned
    for half in (slice(None, middle), slice(middle, None)):
        pieces = []
        for piece, labels in zip(arrays, axes, strict=True):
            for position, axis in enumerate(labels):
                if axis and axis.label == cut.label:
                    bounds = (None if bound is None else bound * axis.unit for bound in (half.start, half.stop))
                    piece = piece.sliced(along(piece.shape, position, range(piece.shape[position])[slice(*bounds)]))
            pieces.append(piece)
        launch(program, *pieces)


def _launch_on_copy(program: GpuProgram, arrays: Sequence[GpuArray], i: int) -> None:
    """Launch with a compact copy in place of the array `i`, and copy that back if it is written."""
    original = arrays[i]
    together = allocate(original.context, original.shape, original.dtype)
    launch(COPY, together, original)
    launch(program, *arrays[:i], together, *arrays[i + 1 :])
    if program.shader(original.context.tuning, *[array.layout for array in arrays]).operands[i].access != "read":
        launch(COPY, original, together)
