"""The program that applies a scalar expression to every element."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweft.kernel_names import Cast
from tensorweft.kernels.webgpu.codegen.costs import inlined_size, is_too_long_to_unroll
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, conversion
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP, Axis, Shader, Walk, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Preamble
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TILE_WIDTH = 128  # of the output, where an operand is transposed


@dataclass(frozen=True, eq=False)
class Map:
    """Launch it with the output, then the inputs, which broadcast. The expression's value is converted to fit."""

    inputs: tuple[str, ...]
    expressions: Mapping[str, str]
    """By the type of the last input, which is also that of the value unless `typed`."""
    typed: bool = False
    """The value has the output's type already."""
    in_place: bool = False
    """The output is also the first input, and is passed once."""
    moves_bits: bool = False
    preamble: Preamble | None = None

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out = layouts[0]
        names = self.inputs if self.in_place else ("out", *self.inputs)
        operands: list[Operand] = []
        single, strides = [], {}
        for name, layout in zip(names, layouts, strict=True):
            written = not operands
            quads = layout.source == "buffer" and layout.size == out.size and layout.contiguous
            dtype = as_bits(layout.dtype) if self.moves_bits else layout.dtype
            operands.append(Operand(name, dtype, "write" if written else "read", quads))
            if not quads and (written or any(layout.strides)):
                strides[name] = layout.strides_in(out.shape)
            elif not quads:
                single.append(name)
        inputs = operands[-len(self.inputs) :]
        last_type, out_type = wgsl_type(inputs[-1].dtype), wgsl_type(operands[0].dtype)
        # Whether a part of a buffer is aligned changes with the shape, so the shader does not rely on it.
        out_is_part = operands[0].quads and not out.whole
        shifted = {
            each.name
            for each, layout in zip(operands[1:], layouts[1:], strict=True)
            if each.quads and (out_is_part or not layout.whole)
        }
        holes = {
            "out": names[0],
            "out_type": out_type,
            "out_quads": operands[0].quads,
            "inputs": tuple(
                (each.name, wgsl_type(each.dtype), each.quads, each.name in shifted, each.name in single)
                for each in inputs
            ),
            "out_is_part": out_is_part,
            "rolled": is_too_long_to_unroll(inlined_size(self.expressions[last_type], self.preamble)),
            "walks": bool(strides),
            "expression": self.expressions[last_type],
            "conversion": "x" if self.typed else conversion(last_type, out_type),
        }
        span = next(span for least, span in tuning.spans if out.size >= least)
        if out.dtype.itemsize == 8:
            span = min(span, 512)  # 64-bit division loops 64 times, and lavapipe stops after 65,535 in all
        walk = Walk.over(out.shape, strides)
        width = span
        if span > _TILE_WIDTH and (crossed := _crossed_row(walk)) > _TILE_WIDTH:
            width, span = crossed, _TILE_WIDTH
        rows, across = ceil_divide(out.size + 3 * out_is_part, width), ceil_divide(width, span)
        params = {"span": span, "width": width, "across": across, "rows": rows} if strides else {"span": span}
        invocations = ceil_divide(rows, WORKGROUP) * WORKGROUP * across
        work, calls = 16 * span * (len(layouts) + len(strides)), (("apply", span),)
        return Shader("map", holes, operands, walk, params, invocations, work, preamble=self.preamble, calls=calls)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [aligned_axes(layout.shape) for layout in layouts]


def _crossed_row(walk: Walk) -> int:
    """If an operand is transposed: the number of tasks between two that are neighbours in its memory. Else 0."""
    for strides in walk.strides.values():
        nearest = min(range(len(strides)), key=lambda axis: abs(strides[axis]) or math.inf)
        if abs(strides[-1]) > abs(strides[nearest]):
            return math.prod(walk.lengths[nearest + 1 :])
    return 0


COPY = Map(("x",), EXPRESSIONS[Cast], moves_bits=True)
