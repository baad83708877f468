"""The program that applies a scalar expression to every element."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweft.kernel_names import Cast
from tensorweft.kernels.webgpu.codegen.costs import inlined_size, is_too_long_to_unroll
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, conversion
from tensorweft.kernels.webgpu.codegen.linking import Preamble
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.runtime.layout import Layout, broadcast, transposed
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_SPANS, _TILES = Template("launch/map.wgsl"), Template("launch/map_tiles.wgsl")
_SIDE = 32  # of a tile in workgroup memory
_BAND_WIDTH = 128  # in elements of the output, when an operand is transposed and spans are long
_LARGE = 2**12  # elements. Smaller outputs gain too little to compile a shader for their alignment.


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
        names = self.inputs if self.in_place else ("out", *self.inputs)
        arrays = dict(zip(names, _in_order_of_output(layouts), strict=True))
        operands = [
            Operand(name, as_bits(x.dtype) if self.moves_bits else x.dtype, "read" if i else "write")
            for i, (name, x) in enumerate(arrays.items())
        ]
        inputs = operands[-len(self.inputs) :]
        last_type, out_type = wgsl_type(inputs[-1].dtype), wgsl_type(operands[0].dtype)
        applied = {
            "definitions": "",
            "expression": self.expressions[last_type],
            "conversion": "x" if self.typed else conversion(last_type, out_type),
            "arguments": tuple((each.name, wgsl_type(each.dtype)) for each in inputs),
            "out_type": out_type,
            "rolled": is_too_long_to_unroll(inlined_size(self.expressions[last_type], self.preamble)),
        }
        parts = tuning, arrays, operands, applied
        return (_in_tiles(*parts) or _in_spans(*parts))._replace(preamble=self.preamble)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [aligned_axes(layout.shape) for layout in layouts]


def _in_order_of_output(layouts: Sequence[Layout]) -> Sequence[Layout]:
    """The layouts with their axes in the order in which the output lies in memory."""
    out = layouts[0]
    steps = [abs(stride) for stride in out.strides if stride]
    if steps == sorted(steps, reverse=True):
        return layouts
    order = tuple(sorted(range(len(out.shape)), key=lambda axis: -abs(out.strides[axis])))
    return [transposed(broadcast(x, out.shape), order) for x in layouts]


def _in_spans(tuning: Tuning, arrays: dict[str, Layout], operands: list[Operand], applied: dict[str, Any]) -> Shader:
    """The shader in which each invocation computes consecutive elements of the output."""
    out_name, out = next(iter(arrays.items()))
    contiguous = {name for name, x in arrays.items() if x.source == "buffer" and x.size == out.size and x.contiguous}
    strided = [name for name, x in arrays.items() if name not in contiguous and (name == out_name or any(x.strides))]
    space = IndexSpace.over(out.shape, {name: arrays[name].strides_in(out.shape) for name in strided})
    # Whether a slice is aligned changes with the shape, so the shader must work either way.
    out_is_slice = out_name in contiguous and not out.whole
    within_rows = bool(strided) and out.size >= _LARGE and space.lengths[-1] % 4 == 0
    within_rows &= not (out_is_slice and out.offset % 4)
    vectorized = contiguous | {name for name in strided if within_rows and _has_vec4s(arrays[name], space, name, -1)}
    addresses = {name: "first" if name in contiguous else "0u" for name in arrays}
    addresses |= {name: f"offsets_0.{name}" for name in strided}

    span = next(span for least, span in tuning.spans if out.size >= least)
    if out.dtype.itemsize == 8:
        span = min(span, 512)  # 64-bit division loops 64 times, and lavapipe stops after 65,535 in all
    axes = [axis for name in strided if (axis := _transposed_axis(space, name)) is not None]
    width = math.prod(space.lengths[axes[0] + 1 :]) if axes else 0
    in_bands, size = min(span, width) > _BAND_WIDTH, tuning.elementwise_invocations
    width, span = (width, _BAND_WIDTH) if in_bands else (span, span)
    rows, spans_per_row = ceil_divide(out.size + 3 * out_is_slice, width), ceil_divide(width, span)
    uniforms = {"span": span} | ({"width": width, "spans_per_row": spans_per_row, "rows": rows} if in_bands else {})

    code = _SPANS.fill(
        **applied,
        inputs=tuple(
            (
                name,
                kind,
                addresses[name],
                name in vectorized,
                name in contiguous - {out_name} and (out_is_slice or not arrays[name].whole),
                name not in strided or (within_rows and not space.strides[name][-1]),
            )
            for name, kind in applied["arguments"]
        ),
        out=out_name,
        out_address=addresses[out_name],
        out_is_vectorized=out_name in vectorized,
        out_is_slice=out_is_slice,
        strided=tuple(strided),
        within_rows=within_rows,
        last_axis=len(space.lengths) - 1,
        in_bands=in_bands,
    )
    operands = [each._replace(vectorized=each.name in vectorized) for each in operands]
    invocations, work = ceil_divide(rows, size) * size * spans_per_row, 16 * span * (len(arrays) + len(strided))
    return Shader(code, operands, space, uniforms, invocations, work, size, calls=(("apply", span),))


def _in_tiles(
    tuning: Tuning, arrays: dict[str, Layout], operands: list[Operand], applied: dict[str, Any]
) -> Shader | None:
    """The shader that takes transposed inputs through workgroup memory, or None where that would not help."""
    out_name, out = next(iter(arrays.items()))
    if not tuning.transposes_in_tiles or out.size < _LARGE:
        return None
    types, arrays = dict(applied["arguments"]), {name: x for name, x in arrays.items() if any(x.strides)}
    space = IndexSpace.over(out.shape, {name: x.strides_in(out.shape) for name, x in arrays.items()})
    axes = {name: _transposed_axis(space, name) for name, x in arrays.items() if x.source == "buffer"}
    down = next((axis for axis in axes.values() if axis is not None and 2 * space.lengths[axis] >= _SIDE), None)
    out_is_vectorized = _has_vec4s(out, space, out_name, -1)
    # Narrow elements that are stored one by one need atomics, which cost more than the tile saves.
    if down is None or 2 * space.lengths[-1] < _SIDE or (out.dtype.itemsize < 4 and not out_is_vectorized):
        return None
    tile_bytes = _SIDE * (_SIDE + 1) * max(4, *(x.dtype.itemsize for x in arrays.values()))
    staged = [name for name in types if axes.get(name) == down][: tuning.workgroup_bytes // tile_bytes]
    vectorized = {
        name
        for name, x in arrays.items()
        if (name in staged or out_is_vectorized) and _has_vec4s(x, space, name, down if name in staged else -1)
    }

    tiled = [_SIDE if axis in (down, len(space.lengths) - 1) else 1 for axis in range(len(space.lengths))]
    strides = {name: list(map(operator.mul, steps, tiled)) for name, steps in space.strides.items()}
    for name, axis in (("first_row", down), ("first_column", len(tiled) - 1)):
        strides[name] = [_SIDE * (each == axis) for each in range(len(tiled))]
    tiles = IndexSpace(list(map(ceil_divide, space.lengths, tiled)), strides)
    uniforms = {"rows": space.lengths[down], "columns": space.lengths[-1]}
    for name, steps in space.strides.items():
        uniforms |= {f"{name}_row_step": steps[down], f"{name}_column_step": steps[-1]}

    code = _TILES.fill(
        **applied,
        transposed=tuple((name, types[name], name in vectorized) for name in staged),
        direct=tuple((name, name in vectorized) for name in types if name in arrays and name not in staged),
        scalars=tuple(name for name in types if name not in arrays),
        out=out_name,
        out_is_vectorized=out_is_vectorized,
    )
    operands = [each._replace(vectorized=each.name in vectorized) for each in operands]
    size, work = _SIDE**2 // 4, 64 * (len(arrays) + len(staged))
    return Shader(code, operands, tiles, uniforms, math.prod(tiles.lengths) * size, work, size, calls=(("apply", 4),))


def _has_vec4s(x: Layout, space: IndexSpace, name: str, axis: int) -> bool:
    """Whether an operand lies in whole, aligned vec4s along an axis of the index space."""
    others = list(space.strides[name])
    is_contiguous = x.source == "buffer" and others.pop(axis) == 1
    return is_contiguous and all(each % 4 == 0 for each in (x.offset, space.lengths[axis], *others))


def _transposed_axis(space: IndexSpace, name: str) -> int | None:
    """The axis along which an operand's elements lie closest together, if they are further apart along the last."""
    strides = space.strides[name]
    nearest = min(range(len(strides)), key=lambda axis: abs(strides[axis]) or math.inf)
    return nearest if abs(strides[-1]) > abs(strides[nearest]) else None


COPY = Map(("x",), EXPRESSIONS[Cast], moves_bits=True)
