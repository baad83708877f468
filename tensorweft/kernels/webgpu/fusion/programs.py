"""The programs that call a fused expression: alone, in an assertion or a scatter, and as the epilogue of a matmul.

Each is launched with its kernel's own arrays, then the expression's inputs, and last its tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis, aligned_axes
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.families.assertions.kernels import Assertion
from tensorweft.kernels.webgpu.families.indexing.kernels import GatherScatter
from tensorweft.kernels.webgpu.families.linalg.matmul import MatMulProgram
from tensorweft.kernels.webgpu.families.linalg.matvec import MatVecProgram
from tensorweft.kernels.webgpu.fusion.emit import ExpressionCode, definitions, is_rolled, table_operands
from tensorweft.kernels.webgpu.fusion.rows import RowCode
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_MOST_LOOPING_OPS = 384  # for one invocation: each has up to 128 iterations, and lavapipe stops after 65,535


def split(layouts: Sequence[Layout], *counts: int) -> list[Sequence[Layout]]:
    """`layouts` in parts of these lengths, and the rest."""
    parts = []
    for count in counts:
        parts.append(layouts[:count])
        layouts = layouts[count:]
    return [*parts, layouts]


@dataclass(frozen=True)
class FusedMap:
    """With `in_place` the output also serves as the first input."""

    code: ExpressionCode
    in_place: bool
    loops: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        code = self.code
        mapped, tables = split(layouts, len(layouts) - len(code.tables))
        call = dict.fromkeys((codec.type for codec in TYPES.values()), f"fused({', '.join(code.inputs)})")
        if self.loops:
            most = max(4, _MOST_LOOPING_OPS // self.loops // 4 * 4)
            tuning = tuning._replace(spans=tuple((least, min(span, most)) for least, span in tuning.spans))
        shader = Map(code.inputs, call, typed=True, in_place=self.in_place).shader(tuning, *mapped)
        rolled = is_rolled(tuning, code.cost, code.inlined, layouts[0].size)
        shader = shader.with_parameters(definitions=definitions(code), rolled=rolled)
        return shader._replace(operands=[*shader.operands, *table_operands(code.tables, tables)])

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        mapped, tables = split(layouts, len(layouts) - len(self.code.tables))
        return [*(aligned_axes(layout.shape) for layout in mapped), *([None] for _ in tables)]


@dataclass(frozen=True)
class FusedAssertion:
    """An assertion on the first of `codes`. A second one is its mask."""

    assertion: Assertion
    codes: tuple[ExpressionCode, ...]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        mapped, *tables = split(layouts, 1 + len(self.assertion.inputs), len(self.codes[0].tables))
        shader = self.assertion.shader(tuning, *mapped)
        operands = [
            each for code, its in zip(self.codes, tables, strict=False) for each in table_operands(code.tables, its)
        ]
        return shader.with_parameters(definitions=definitions(*self.codes))._replace(
            operands=[*shader.operands, *operands],
            calls=tuple((code.name, tuning.indexed_span) for code in self.codes),
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        mapped, tables = split(layouts, 1 + len(self.assertion.inputs))
        return [*self.assertion.split_axes(*mapped), *([None] for _ in tables)]


@dataclass(frozen=True)
class FusedScatter:
    """A scatter whose entries are an expression. A constant of their shape and dtype stands in their place."""

    scatter: GatherScatter
    code: ExpressionCode

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        own, inputs, tables = split(layouts, 4, len(self.code.inputs))
        named = dict(zip(self.code.inputs, inputs, strict=True))
        shader = self.scatter.shader(tuning, *own, **named)
        return shader.with_parameters(definitions=definitions(self.code), entry=call_at_offsets(self.code))._replace(
            operands=[*shader.operands, *table_operands(self.code.tables, tables)],
            calls=((self.code.name, tuning.indexed_span),),
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        own, inputs, tables = split(layouts, 4, len(self.code.inputs))
        labels = self.scatter.split_axes(*own)
        return [*labels, *(labels[1] for _ in inputs), *([None] for _ in tables)]


def call_at_offsets(code: ExpressionCode) -> str:
    """The call of an expression on the elements of its inputs at the shader's `offsets`."""
    return f"{code.name}({', '.join(f'{x}_load(offsets.{x})' for x in code.inputs)})"


@dataclass(frozen=True)
class FusedMatMul:
    """A matmul with an epilogue. Its further outputs and then its inputs have the shape of the first output.

    A matrix-vector product may also have a prologue, whose arrays come last. A constant then stands in for the vector.
    """

    product: MatMulProgram | MatVecProgram
    epilogue: ExpressionCode
    outputs: tuple[str, ...]
    prologue: RowCode | None = None

    @property
    def _after(self) -> list[str]:
        return list(dict.fromkeys([*self.outputs, *self.epilogue.inputs]))[1:]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        own, after, tables, before = split(layouts, self.product.operands, len(self._after), len(self.epilogue.tables))
        shader = self.product.shader(tuning, *own, **dict(zip(self._after, after, strict=True)))
        operands = [each._replace(access="write") if each.name in self.outputs else each for each in shader.operands]
        operands += table_operands(self.epilogue.tables, tables)
        kernels = self.prologue.kernels if self.prologue else ()
        shader = shader.with_parameters(
            epilogue=definitions(self.epilogue, kernels=kernels),
            epilogue_operands=self.epilogue.inputs,
            epilogue_outputs=self.outputs,
        )._replace(operands=operands, is_output_new=set(self.outputs).isdisjoint(self.epilogue.inputs))
        return self.prologue.as_prologue(shader, before) if self.prologue else shader

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        own, after, whole = split(layouts, self.product.operands, len(self._after))
        labels = self.product.split_axes(*own)
        return [*labels, *(labels[0] for _ in after), *([None] * len(x.shape) for x in whole)]
