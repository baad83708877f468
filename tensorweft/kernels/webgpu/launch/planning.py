"""From a program and its operands' layouts to a dispatch whose bindings keep within the device's limits."""

import functools
import math
import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tensorweft.kernels.webgpu.codegen.costs import work_of
from tensorweft.kernels.webgpu.codegen.program import Program, Shader, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, accessors
from tensorweft.kernels.webgpu.codegen.template import Preamble, link, render
from tensorweft.kernels.webgpu.device.driver import ALIGNMENT
from tensorweft.kernels.webgpu.runtime.array import MOST_ELEMENTS
from tensorweft.kernels.webgpu.runtime.context import Bindings, KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, Source
from tensorweft.kernels.webgpu.runtime.pacing import Cost


class Plan(NamedTuple):
    """All of a launch but the buffers and the constants' values."""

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
    # Starting at 0 where that reaches lets all views of a buffer share bind groups.
    return range(0 if high <= binding_size else low // ALIGNMENT * ALIGNMENT, high, binding_size)


def bytes_in(layout: Layout) -> int:
    """Those of its elements in memory, which broadcasting and overlapping windows do not add to."""
    if layout.source != "buffer" or not layout.size:
        return 0
    low, high = layout.address_range()
    distinct = math.prod(length for length, stride in zip(layout.shape, layout.strides, strict=True) if stride)
    return min(distinct, high - low) * layout.dtype.itemsize


def make_plan(context: KernelContext, program: Program, layouts: Sequence[Layout]) -> Plan | None:
    """None if the launch is too large for one shader."""
    limits = context.limits
    starts = [binding_starts(layout, limits.binding_size) for layout in layouts]
    if sum(map(len, starts)) > limits.bindings or any(layout.size > MOST_ELEMENTS for layout in layouts):
        return None
    shader = program.shader(context.tuning, *layouts)
    params = _params(shader)
    for operand, layout, windows in zip(shader.operands, layouts, starts, strict=True):
        if layout.source != "constant":
            params[f"{operand.name}_offset"] = layout.offset - windows.start // layout.dtype.itemsize

    buffers = tuple(i for i, windows in enumerate(starts) if windows)
    writable = tuple(shader.operands[i].access != "read" for i in buffers for _ in starts[i])
    places = tuple((place, start) for place, i in enumerate(buffers) for start in starts[i])
    source = _source(
        shader.template,
        (*shader.holes.items(), ("workgroup", shader.workgroup), ("subgroups", "subgroups" in shader.extensions)),
        tuple((o, layout.source, len(w)) for o, layout, w in zip(shader.operands, layouts, starts, strict=True)),
        (len(shader.walk.lengths), tuple(shader.walk.strides)),
        tuple(params),
        limits.binding_size,
        context.tuning.widest_word,
        shader.preamble,
        "".join(context.extensions[name] for name in shader.extensions),
    )
    work = shader.work + sum(count * work_of(source, function) for function, count in shader.calls)
    cost = Cost.of(shader.invocations, work, sum(map(bytes_in, layouts)), shader.counted_work, shader.is_output_new)
    words = struct.pack(f"<{len(params) + 2}I", 0, 0, *(value % 2**32 for value in params.values()))
    return Plan(
        context.pipeline(source, writable),
        Bindings.of(writable, places),
        buffers,
        tuple(i for i, layout in enumerate(layouts) if layout.source == "constant"),
        words,
        ceil_divide(shader.invocations, shader.workgroup),
        cost,
    )


def _params(shader: Shader) -> dict[str, int]:
    lengths, strides = shader.walk
    return {
        "tasks": math.prod(lengths),
        **{f"length_{axis}": length for axis, length in enumerate(lengths)},
        **{f"{name}_stride_{axis}": step for name, steps in strides.items() for axis, step in enumerate(steps)},
        **shader.params,
    }


@functools.lru_cache(maxsize=2048)
def _source(
    template: str,
    holes: tuple[tuple[str, Hashable], ...],
    operands: tuple[tuple[Operand, Source, int], ...],
    walk: tuple[int, tuple[str, ...]],
    params: tuple[str, ...],
    binding_size: int,
    widest_word: int,
    preamble: Preamble | None,
    directives: str,
) -> str:
    rank, walked = walk
    constants = [operand.name for operand, source, _ in operands if source == "constant"]
    filled = dict(holes)
    frame = {"params": params, "constants": constants, "walked": walked, "inner_axes": range(rank - 1, 0, -1)}
    parts, binding = [render("frame", **frame, workgroup=filled["workgroup"], subgroups=filled["subgroups"])], 1
    for operand, source, windows in operands:
        parts.append(accessors(operand, source, range(binding, binding + windows), binding_size, widest_word))
        binding += windows
    parts += [render(each, **filled) for each in template.split()]
    return directives + link("\n".join(parts), preamble)
