"""A product: a matmul or a convolution, with the elementwise statements on its result as its *epilogue*.

A matrix-vector product can do more. It takes a second matrix, if one epilogue combines the two results, as in a gated
MLP. And it computes its vector itself, in a *prologue*, if that is a norm or a cheap elementwise expression.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Set
from typing import Any

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.families.linalg import matvec
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, MatMulProgram, in_whole_k_steps, new_output
from tensorweft.kernels.webgpu.families.linalg.matvec import MatVecProgram
from tensorweft.kernels.webgpu.fusion.emit import can_bind, emit, most_bindings
from tensorweft.kernels.webgpu.fusion.expression import (
    ExpressionBuilder,
    ExpressionNode,
    buffers_of,
    fits_one_binding,
    memory_key,
)
from tensorweft.kernels.webgpu.fusion.loops import Loop
from tensorweft.kernels.webgpu.fusion.programs import FusedMatMul
from tensorweft.kernels.webgpu.fusion.rows import prologue_for
from tensorweft.kernels.webgpu.fusion.statements import (
    Statement,
    joined,
    joined_label,
    leaves_of,
    operations_of,
    stored_and_loaded,
    touch_only_own_elements,
    viewed,
)
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, constant
from tensorweft.kernels.webgpu.runtime.layout import reshaped
from tensorweft.kernels.webgpu.runtime.timestamps import Label
from tensorweft.kernels.webgpu.tuning.defaults import Tile

_EPILOGUE_COST = 48  # at most, since a matmul's epilogue is compiled once for each column of its tile
_EPILOGUE_COPIES = 8  # the columns of a GPU's largest tile
_PROLOGUE_COST = 12  # for each element at most, since every workgroup computes the whole vector
_PROLOGUE_OUTPUTS = 2**14  # with more outputs than this, those repeats take longer than a dispatch
_UNPADDED_WORK = 2**22


@dataclasses.dataclass(frozen=True, eq=False)
class Product:
    builder: ExpressionBuilder
    program: MatMulProgram | MatVecProgram
    operands: tuple[GpuArray, ...]
    results: tuple[GpuArray, ...]
    """An array (..., slices, M, N) for each matrix."""
    label: Label | None = None
    statements: tuple[Statement, ...] = ()
    prologue: ExpressionNode | None = None
    """The value of the vector, if the product computes that. A constant then stands for it among the operands."""

    @staticmethod
    def of(builder: ExpressionBuilder, contraction: Contraction, dtype: DType) -> Product:
        """A small matmul avoids split-K and padding, which would cost it more dispatches."""
        a, b, shape = contraction.a, contraction.b, contraction.shape
        program: MatMulProgram | MatVecProgram
        if contraction.matvec:
            program, operands = contraction.matvec
        else:
            program, size_k = contraction.program(dtype), a.shape[-1]
            if size_k <= a.context.tuning.longest_unsplit_k:
                program = dataclasses.replace(program, slice_k=max(program.slice_k, in_whole_k_steps(size_k)))
            if math.prod(shape) * size_k < _UNPADDED_WORK and program.would_copy(a, b) and not contraction.extras:
                program = dataclasses.replace(program, tile=Tile(4, 4))
            operands = *program.prepared(a, b), *contraction.extras
        return Product(builder, program, operands, (new_output(shape, dtype, operands[0], program.slice_k),))

    @property
    def is_split(self) -> bool:
        return self.results[0].shape[-3] > 1

    @property
    def _prologue_leaves(self) -> list[GpuArray]:
        return self.prologue.leaves if self.prologue else []

    @functools.cached_property
    def read_anywhere(self) -> list[GpuArray]:
        """The arrays of which an invocation reads other elements than its own."""
        return buffers_of([*self.operands, *self._prologue_leaves])

    @functools.cached_property
    def reads(self) -> set[Any]:
        return {x.storage for x in [*self.read_anywhere, *buffers_of(leaves_of(self.statements))]}

    @functools.cached_property
    def writes(self) -> set[Any]:
        return {x.storage for x in self.results} | {each.target.storage for each in self.statements}

    def with_epilogue(self, loop: Loop, temporaries: Set[Any]) -> Product | None:
        shape = self.results[0].shape
        if (
            self.is_split
            or loop.axes
            or self.writes.isdisjoint(loop.reads)
            or math.prod(loop.shape) != math.prod(shape)
        ):
            return None
        if not (later := viewed(self.builder, loop.statements, lambda x: reshaped(x, shape))):
            return None
        label = joined_label(self.label, loop.label)
        product = dataclasses.replace(self, statements=self.statements + later, label=label)
        operations = operations_of(product.statements)
        is_short = sum(each.cost for each in operations) <= _EPILOGUE_COST and not any(x.loops for x in operations)
        is_short &= _EPILOGUE_COPIES * sum(each.inlined for each in operations) <= MOST_INLINED
        is_valid = touch_only_own_elements(product.statements, self.results)
        return product if is_short and is_valid and product._fits(temporaries) else None

    def with_sibling(self, other: Product) -> Product | None:
        """One product for two matrices of the same shape, and the same vector."""
        program, (vector, *matrix) = self.program, other.operands
        is_alike = program == other.program and memory_key(vector) == memory_key(self.operands[0])
        is_alike &= vector.shape == self.operands[0].shape  # one number has the same key at any length
        is_alike &= [(x.shape, x.dtype) for x in self.results] == [(x.shape, x.dtype) for x in other.results]
        if not (is_alike and isinstance(program, MatVecProgram) and self._has_one_vector and not self.statements):
            return None
        operands, results = (*self.operands, *matrix), self.results + other.results
        pair = Product(self.builder, dataclasses.replace(program, matrices=2), operands, results, self.label)
        return pair if pair._fits(set()) else None

    def with_prologue(self, loop: Loop, its_temporaries: Set[Any], temporaries: Set[Any]) -> Product | None:
        """The product that computes its vector, which is all that `loop` stores."""
        vector, size_k = self.operands[0], self.operands[0].shape[-1]
        if not (self._has_one_vector and math.prod(loop.shape) == size_k and not self.prologue):
            return None
        statements = viewed(self.builder, loop.statements, lambda x: reshaped(x, (size_k,))) or ()
        outputs = joined(self.builder, statements, its_temporaries, {})
        if [memory_key(x) for x, _ in outputs] != [memory_key(vector)]:
            return None
        operations = operations_of(each for each in statements if each.is_per_element)
        if sum(each.cost for each in operations) > _PROLOGUE_COST or outputs[0][1].loops:
            return None
        operands = constant(vector.context, 0, vector.dtype).broadcast_to(vector.shape), *self.operands[1:]
        label = joined_label(loop.label, self.label, scope_of_first=False)
        product = dataclasses.replace(self, operands=operands, prologue=outputs[0][1], label=label)
        is_valid = vector.storage not in product.reads and self.results[0].size <= _PROLOGUE_OUTPUTS
        return product if is_valid and product._fits(temporaries) else None

    @property
    def _has_one_vector(self) -> bool:
        """Whether it is one vector times matrices that are launched in one piece."""
        is_matvec = isinstance(self.program, MatVecProgram) and self.results[0].size == self.results[0].shape[-1]
        return is_matvec and all(map(fits_one_binding, self.operands))

    def _fits(self, temporaries: Set[Any]) -> bool:
        stored, loaded = stored_and_loaded(self.statements, temporaries, self.results)
        is_valid = self.writes.isdisjoint(x.storage for x in self.read_anywhere)
        is_valid &= not self.prologue or all(map(fits_one_binding, [*stored, *loaded, *self.read_anywhere]))
        numbers = [x for x in self._prologue_leaves if x.layout.source != "buffer"]
        rank = self.results[0].ndim
        return is_valid and bool(stored) and can_bind(stored, loaded + numbers, rank, len(self.read_anywhere))

    def launch(self, temporaries: Set[Any], moved: Mapping[Any, Any]) -> None:
        """Launch the product. See `joined` for the arguments."""
        context, shape = self.results[0].context, self.results[0].shape
        if not (self.statements or self.prologue or self.results[1:]):
            return launch(self.program, self.results[0], *self.operands)
        products = [ExpressionNode(TYPES[x.dtype].computed_as) for x in self.results]
        given = [(x, self.builder.cast(node, x.dtype)) for x, node in zip(self.results, products, strict=True)]
        outputs = joined(self.builder, self.statements, temporaries, moved, given)
        names = ["out", *(f"out_{i}" for i in range(1, len(outputs)))]
        targets, values = (dict(zip(names, each, strict=True)) for each in zip(*outputs, strict=True))
        free_bindings = most_bindings(context) - len(self.read_anywhere) - len(targets)
        after = emit(context, "epilogue", values, free_bindings, targets, products)
        size_k = self.operands[0].shape[-1]
        code, before = prologue_for(self.prologue, size_k, matvec.WORKGROUP_SIZE) if self.prologue else (None, [])
        inputs = [x.broadcast_to(shape) for x in after.inputs]
        arrays = [*targets.values(), *inputs, *after.tables, *before]
        launch(FusedMatMul(self.program, after.code, tuple(names), code), arrays[0], *self.operands, *arrays[1:])
