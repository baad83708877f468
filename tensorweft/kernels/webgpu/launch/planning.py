"""From a program and its operands' layouts to a dispatch whose bindings keep within the device's limits."""

import functools
import math
import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.codegen.costs import work_of
from tensorweft.kernels.webgpu.codegen.linking import Preamble, link
from tensorweft.kernels.webgpu.codegen.program import GpuProgram, Shader, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, accessors
from tensorweft.kernels.webgpu.codegen.template import FilledTemplate, Template
from tensorweft.kernels.webgpu.device.driver import ALIGNMENT, Float16Support
from tensorweft.kernels.webgpu.runtime.array import MOST_ELEMENTS
from tensorweft.kernels.webgpu.runtime.context import Bindings, KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Backing, Layout
from tensorweft.kernels.webgpu.runtime.pacing import Cost

_FRAME = Template("codegen/frame.wgsl")
_NATIVE_FROM = {"from_float16": Float16Support.UNPACKS, "to_float16": Float16Support.ROUNDS}
"""The library functions that have a ``native_`` version, and what that needs of the adapter."""


class Plan(NamedTuple):
    """Everything that a launch needs but the buffers and the constants' values. It depends only on the layouts."""

    pipeline: Any
    bindings: Bindings
    buffers: tuple[int, ...]
    """Which operands are buffers."""
    constants: tuple[int, ...]
    """Which operands are constants. Their bytes follow the other uniforms."""
    uniforms: bytes
    groups: int
    cost: Cost


def binding_starts(layout: Layout, binding_size: int) -> range:
    """The byte offsets of the bindings that an operand is spread over."""
    if layout.source != "buffer":
        return range(0)
    low, high = (address * layout.dtype.itemsize for address in layout.address_range())
    # Where a binding from 0 covers the operand it starts there, so that all views of a buffer share bind groups.
    return range(0 if high <= binding_size else low // ALIGNMENT * ALIGNMENT, high, binding_size)


def bytes_in(layout: Layout) -> int:
    """The bytes that an operand's elements take in memory. Broadcast axes and overlapping windows add none."""
    if layout.source != "buffer" or not layout.size:
        return 0
    low, high = layout.address_range()
    distinct = math.prod(length for length, stride in zip(layout.shape, layout.strides, strict=True) if stride)
    return min(distinct, high - low) * layout.dtype.itemsize


def make_plan(context: KernelContext, program: GpuProgram, layouts: Sequence[Layout]) -> Plan | None:
    """None if the launch is too large for one shader."""
    limits = context.limits
    starts = [binding_starts(layout, limits.binding_size) for layout in layouts]
    if sum(map(len, starts)) > limits.bindings or any(layout.size > MOST_ELEMENTS for layout in layouts):
        return None
    shader = program.shader(context.tuning, *layouts)
    _check(shader, layouts)
    uniforms = _uniforms(shader)
    for operand, layout, own_starts in zip(shader.operands, layouts, starts, strict=True):
        if layout.source != "constant":
            uniforms[f"{operand.name}_offset"] = layout.offset - own_starts.start // layout.dtype.itemsize

    buffers = tuple(i for i, own_starts in enumerate(starts) if own_starts)
    writable = tuple(shader.operands[i].access != "read" for i in buffers for _ in starts[i])
    ranges = tuple((position, start) for position, i in enumerate(buffers) for start in starts[i])
    source = _source(
        shader.code,
        shader.workgroup_size,
        "subgroups" in shader.extensions,
        tuple((o, layout.source, len(w)) for o, layout, w in zip(shader.operands, layouts, starts, strict=True)),
        (len(shader.space.lengths), tuple(shader.space.strides)),
        tuple(uniforms),
        limits.binding_size,
        context.tuning.widest_word,
        # A directive before a custom kernel's code would shift the line numbers in its compiler's errors.
        min(context.tuning.float16, Float16Support.UNPACKS) if shader.preamble else context.tuning.float16,
        shader.preamble,
        "".join(context.extensions[name] for name in shader.extensions),
    )
    work = shader.work + sum(count * work_of(source, function) for function, count in shader.calls)
    nbytes = sum(map(bytes_in, layouts)) - shader.untouched_bytes
    cost = Cost.of(shader.invocations, work, nbytes, shader.counted_work, shader.is_output_new)
    words = struct.pack(f"<{len(uniforms) + 2}I", 0, 0, *(value % 2**32 for value in uniforms.values()))
    return Plan(
        _pipeline(context, shader, source, writable),
        Bindings.of(writable, ranges),
        buffers,
        tuple(i for i, layout in enumerate(layouts) if layout.source == "constant"),
        words,
        ceil_divide(shader.invocations, shader.workgroup_size),
        cost,
    )


def _check(shader: Shader, layouts: Sequence[Layout]) -> None:
    """Raise for the mistakes in a program that its shader's compiler would not see."""
    path = shader.code.template.path
    if len(shader.operands) != len(layouts):
        message = f"the program of {path} has the operands {[each.name for each in shader.operands]}"
        raise invalid(TypeError, f"{message}, but got {len(layouts)} arrays. Give it an Operand for each.")
    for name, value in shader.uniforms.items():
        if isinstance(value, float):
            message = f"the uniforms of {path} must be integers, but {name} is {value}."
            raise invalid(TypeError, f"{message} Pass a float through float_bits.")


def _pipeline(context: KernelContext, shader: Shader, source: str, writable: tuple[bool, ...]) -> Any:
    """Compile `source`. A compiler's error gets a note of the template, and of the names that it was given."""
    try:
        return context.pipeline(source, writable)
    except Exception as error:
        error.add_note(
            f"The shader was generated from {shader.code.template.path}, with the operands "
            f"{[each.name for each in shader.operands]}, the offsets {list(shader.space.strides)} and the uniforms "
            f"{list(shader.uniforms)}."
        )
        raise


def _uniforms(shader: Shader) -> dict[str, int]:
    lengths, strides = shader.space
    return {
        "tasks": math.prod(lengths),
        **{f"length_{axis}": length for axis, length in enumerate(lengths)},
        **{f"{name}_stride_{axis}": step for name, steps in strides.items() for axis, step in enumerate(steps)},
        **shader.uniforms,
    }


@functools.lru_cache(maxsize=2048)
def _source(
    code: FilledTemplate,
    workgroup_size: int,
    has_subgroups: bool,
    operands: tuple[tuple[Operand, Backing, int], ...],
    space: tuple[int, tuple[str, ...]],
    uniforms: tuple[str, ...],
    binding_size: int,
    widest_word: int,
    float16: Float16Support,
    preamble: Preamble | None,
    directives: str,
) -> str:
    """A whole shader: the frame, each operand's accessors, the kernel's own code, and the library functions."""
    rank, offset_names = space
    constants = tuple(operand.name for operand, source, _ in operands if source == "constant")
    frame = _FRAME.fill(
        uniforms=uniforms, constants=constants, offset_names=offset_names, inner_axes=range(rank - 1, 0, -1)
    )
    parts, binding = [frame.render(workgroup_size=workgroup_size, has_subgroups=has_subgroups)], 1
    for operand, source, count in operands:
        parts.append(accessors(operand, source, range(binding, binding + count), binding_size, widest_word, float16))
        binding += count
    parts.append(code.render(workgroup_size=workgroup_size, has_subgroups=has_subgroups))
    text = "\n".join(parts)
    for name, least in _NATIVE_FROM.items():
        if float16 >= least:
            text = re.sub(rf"(?<![\w$]){name}\(", f"native_{name}(", text)
    module = link(text, preamble)
    lacks_f16 = float16 >= Float16Support.STORES and "f16(" in module and "enable f16" not in directives
    return "enable f16;\n" * lacks_f16 + directives + module
