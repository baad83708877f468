"""The program that applies a scalar expression to every element."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweft.kernel_names import Cast
from tensorweft.kernels.webgpu.codegen.costs import inlined_size, is_too_long_to_unroll
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, conversion
from tensorweft.kernels.webgpu.codegen.linking import Preamble
from tensorweft.kernels.webgpu.codegen.program import (
    WORKGROUP_SIZE,
    IndexSpace,
    Shader,
    SplitAxis,
    aligned_axes,
    ceil_divide,
)
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("launch/map.wgsl")
_TILE_WIDTH = 128  # of the output, in elements, when an operand is transposed


@dataclass(frozen=True, eq=False)
class Map:
    """Launch it with the output, then the inputs, which broadcast. The expression's value is converted to fit."""

    inputs: tuple[str, ...]
    expressions: Mapping[str, str]
    """The WGSL expression for each type of the last input. That is also the type of the value, unless `typed`."""
    typed: bool = False
    """The value has the output's type already."""
    in_place: bool = False
    """The output is also the first input, and is passed once."""
    moves_bits: bool = False
    """Elements are loaded as unsigned integers of their size, so that every bit survives."""
    preamble: Preamble | None = None
    """The WGSL of a custom kernel, which the expression calls."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out = layouts[0]
        names = self.inputs if self.in_place else ("out", *self.inputs)
        operands: list[Operand] = []
        scalars, strides = [], {}
        for name, layout in zip(names, layouts, strict=True):
            written = not operands
            vectorized = layout.source == "buffer" and layout.size == out.size and layout.contiguous
            dtype = as_bits(layout.dtype) if self.moves_bits else layout.dtype
            operands.append(Operand(name, dtype, "write" if written else "read", vectorized))
            if not vectorized and (written or any(layout.strides)):
                strides[name] = layout.strides_in(out.shape)
            elif not vectorized:
                scalars.append(name)
        inputs = operands[-len(self.inputs) :]
        last_type, out_type = wgsl_type(inputs[-1].dtype), wgsl_type(operands[0].dtype)
        # Whether a slice is aligned changes with the shape, so the shader must work either way.
        out_is_slice = operands[0].vectorized and not out.whole
        misaligned = {
            each.name
            for each, layout in zip(operands[1:], layouts[1:], strict=True)
            if each.vectorized and (out_is_slice or not layout.whole)
        }
        code = _TEMPLATE.fill(
            definitions="",
            expression=self.expressions[last_type],
            conversion="x" if self.typed else conversion(last_type, out_type),
            inputs=tuple(
                (each.name, wgsl_type(each.dtype), each.vectorized, each.name in misaligned, each.name in scalars)
                for each in inputs
            ),
            out=names[0],
            out_type=out_type,
            out_is_vectorized=operands[0].vectorized,
            out_is_slice=out_is_slice,
            is_strided=bool(strides),
            rolled=is_too_long_to_unroll(inlined_size(self.expressions[last_type], self.preamble)),
        )
        span = next(span for least, span in tuning.spans if out.size >= least)
        if out.dtype.itemsize == 8:
            span = min(span, 512)  # 64-bit division loops 64 times, and lavapipe stops after 65,535 in all
        space = IndexSpace.over(out.shape, strides)
        width = span
        if span > _TILE_WIDTH and (row_length := _transposed_row_length(space)) > _TILE_WIDTH:
            width, span = row_length, _TILE_WIDTH
        rows, spans_per_row = ceil_divide(out.size + 3 * out_is_slice, width), ceil_divide(width, span)
        uniforms = {"span": span}
        if strides:
            uniforms |= {"width": width, "spans_per_row": spans_per_row, "rows": rows}
        invocations = ceil_divide(rows, WORKGROUP_SIZE) * WORKGROUP_SIZE * spans_per_row
        work, calls = 16 * span * (len(layouts) + len(strides)), (("apply", span),)
        return Shader(code, operands, space, uniforms, invocations, work, preamble=self.preamble, calls=calls)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [aligned_axes(layout.shape) for layout in layouts]


def _transposed_row_length(space: IndexSpace) -> int:
    """If an operand is transposed, how many tasks lie between two neighbours in its memory. Otherwise 0."""
    for strides in space.strides.values():
        nearest = min(range(len(strides)), key=lambda axis: abs(strides[axis]) or math.inf)
        if abs(strides[-1]) > abs(strides[nearest]):
            return math.prod(space.lengths[nearest + 1 :])
    return 0


COPY = Map(("x",), EXPRESSIONS[Cast], moves_bits=True)
