"""The programs that run fused expressions: alone, inside a reduction or an assertion, and as epilogues.

Each is launched with the output, then its inputs, and last its tables. With `in_place` the output also serves as the
first input of the expression that is stored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.costs import is_too_long_to_unroll
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import TYPES, Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.assertions.kernels import Assertion
from tensorweft.kernels.webgpu.families.linalg.matmul import MatMulProgram
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.families.reduction.kernels import chunk_axes, chunked_shape
from tensorweft.kernels.webgpu.fusion.emit import ExpressionCode, definitions, table_operands
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_REDUCE = Template("fusion/fused_reduce.wgsl")
_UNROLLED_COST, _UNROLLED_SIZE = 32, 2**14
_MOST_LOOPING_OPS = 384  # for one invocation: each has up to 128 iterations, and lavapipe stops after 65,535


def _split(layouts: Sequence[Layout], *counts: int) -> list[Sequence[Layout]]:
    parts = []
    for count in counts:
        parts.append(layouts[:count])
        layouts = layouts[count:]
    return [*parts, layouts]


@dataclass(frozen=True)
class FusedMap:
    code: ExpressionCode
    in_place: bool
    loops: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        code = self.code
        mapped, tables = _split(layouts, len(layouts) - len(code.tables))
        call = dict.fromkeys((codec.type for codec in TYPES.values()), f"fused({', '.join(code.inputs)})")
        if self.loops:
            most = max(4, _MOST_LOOPING_OPS // self.loops // 4 * 4)
            tuning = tuning._replace(spans=tuple((least, min(span, most)) for least, span in tuning.spans))
        shader = Map(code.inputs, call, typed=True, in_place=self.in_place).shader(tuning, *mapped)
        rolled = code.cost > _UNROLLED_COST and layouts[0].size < _UNROLLED_SIZE  # slower to run, quicker to compile
        rolled |= is_too_long_to_unroll(code.inlined)
        shader = shader.with_parameters(definitions=definitions(code), rolled=rolled)
        return shader._replace(operands=[*shader.operands, *table_operands(code, tables)])

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        mapped, tables = _split(layouts, len(layouts) - len(self.code.tables))
        return [*(aligned_axes(layout.shape) for layout in mapped), *([None] for _ in tables)]


@dataclass(frozen=True)
class FusedAssertion:
    """An assertion on the first of `codes`. A second one is its mask."""

    assertion: Assertion
    codes: tuple[ExpressionCode, ...]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        mapped, *tables = _split(layouts, 1 + len(self.assertion.inputs), len(self.codes[0].tables))
        shader = self.assertion.shader(tuning, *mapped)
        operands = [each for code, its in zip(self.codes, tables, strict=False) for each in table_operands(code, its)]
        return shader.with_parameters(definitions=definitions(*self.codes))._replace(
            operands=[*shader.operands, *operands],
            calls=tuple((code.definition[0], tuning.indexed_span) for code in self.codes),
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        mapped, tables = _split(layouts, 1 + len(self.assertion.inputs))
        return [*self.assertion.split_axes(*mapped), *([None] for _ in tables)]


@dataclass(frozen=True)
class FusedReduce:
    """A reduction pass. The inputs of `code` have the shape that is reduced, and those of `epilogue` the output's."""

    accumulator: Accumulator
    dtype: DType
    """The dtype of the expression that is reduced."""
    code: ExpressionCode
    epilogue: ExpressionCode
    in_place: bool
    invocations_per_task: int
    chunk: int

    def _parts(self, layouts: Sequence[Layout]) -> list[Sequence[Layout]]:
        later = len(self.epilogue.inputs) - self.in_place
        return _split(layouts, 1, len(self.code.inputs), later, len(self.code.tables))

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        (out,), before, after, tables, later_tables = self._parts(layouts)
        xs = dict(zip(self.code.inputs, before, strict=True))
        later = dict(zip(self.epilogue.inputs[self.in_place :], after, strict=True))
        invariant = [name for name, x in xs.items() if not x.strides[-1]]
        rolled = is_too_long_to_unroll(self.code.inlined)
        vectorized = [name for name, x in xs.items() if _is_aligned(x) and not rolled]

        def argument(name: str, lane: str) -> str:
            if name in invariant or name in vectorized:
                return f"{name}_value" if name in invariant else f"{name}_vec4[{lane}]"
            return f"{name}_load(offsets.{name} + (i + {lane}) * params.{name}_stride)"

        strides = {
            name: (*x.strides[:-1], x.strides[-1] * self.chunk) for name, x in xs.items() if x.source != "constant"
        }
        largest = max(strides, key=lambda name: math.prod(_lengths_in_memory(xs[name])), default=None)
        strides |= {name: x.strides for name, x in {"out": out, **later}.items()}
        strides["start"] = (*[0] * (len(out.shape) - 1), self.chunk)
        space = IndexSpace.over(chunked_shape(before[0].shape, self.chunk), strides, follow=largest)
        uniforms = {"length": before[0].shape[-1], "chunk": self.chunk}
        uniforms |= {f"{name}_stride": x.strides[-1] for name, x in xs.items() if name not in (*invariant, *vectorized)}
        accumulator = self.accumulator.parameters(self.dtype, compensates=True)
        code = _REDUCE.fill(
            **accumulator,
            definitions=definitions(self.code, self.epilogue),
            invocations_per_task=self.invocations_per_task,
            is_cooperative=self.invocations_per_task > 1,
            invariant=tuple((name, f"offsets.{name}" if name in strides else "0u") for name in invariant),
            vectorized=tuple(vectorized),
            calls=tuple((lane, ", ".join(argument(name, f"{lane}u") for name in xs)) for lane in range(4)),
            rolled=rolled,
            rolled_arguments=", ".join(argument(name, "lane") for name in xs),
            epilogue_arguments=", ".join(f"{name}_load(offsets.{name})" for name in [*["out"] * self.in_place, *later]),
        )
        operands = [Operand("out", out.dtype, "write")]
        operands += [Operand(name, x.dtype, vectorized=name in vectorized) for name, x in {**xs, **later}.items()]
        operands += [*table_operands(self.code, tables), *table_operands(self.epilogue, later_tables)]
        each = ceil_divide(min(self.chunk, before[0].shape[-1]), self.invocations_per_task)
        shader = Shader(code, operands, space, uniforms, out.size * self.invocations_per_task, 32 * each)
        shader = shader._replace(calls=(("fused", each), ("epilogue", 1)), is_output_new=not self.in_place)
        return shader.for_workgroup_reduce(self.invocations_per_task, tuning, str(accumulator["type"]))

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        out, before, after, *tables = self._parts(layouts)
        units = [(out, 1), (before, self.chunk), (after, 1)]
        return [*(chunk_axes(x, unit) for xs, unit in units for x in xs), *([None] for xs in tables for _ in xs)]


def _is_aligned(x: Layout) -> bool:
    return x.source == "buffer" and x.strides[-1] == 1 and all(each % 4 == 0 for each in (x.offset, *x.strides[:-1]))


def _lengths_in_memory(x: Layout) -> list[int]:
    return [length for length, stride in zip(x.shape, x.strides, strict=True) if stride and x.source == "buffer"]


@dataclass(frozen=True)
class FusedMatMul:
    """A matmul with an epilogue, whose inputs have the output's shape and follow the matmul's own operands."""

    product: MatMulProgram
    epilogue: ExpressionCode
    in_place: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        names = self.epilogue.inputs[self.in_place :]
        own, after, tables = _split(layouts, self.product.operands, len(names))
        shader = self.product.shader(tuning, *own, **dict(zip(names, after, strict=True)))
        loaded = (*["out"] * self.in_place, *names)
        return shader.with_parameters(epilogue=definitions(self.epilogue), epilogue_operands=loaded)._replace(
            operands=[*shader.operands, *table_operands(self.epilogue, tables)],
            is_output_new=not self.in_place,
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        own, after, tables = _split(layouts, self.product.operands, len(self.epilogue.inputs) - self.in_place)
        labels = self.product.split_axes(*own)
        return [*labels, *(labels[0] for _ in after), *([None] for _ in tables)]
