"""Launching fused expressions.

A reduction or a matmul is a *producer*. It is not launched at once, so that the elementwise work on its result can run
in the same shader, as its *epilogue*.
"""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod

from tensorweft import kernel_names as names
from tensorweft.engine.deferred_errors import Failure
from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Shape, without_axes
from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.families.assertions import kernels as assertions
from tensorweft.kernels.webgpu.families.linalg import matmul
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.families.reduction.kernels import CHUNK, by_columns, chunked_shape
from tensorweft.kernels.webgpu.fusion.emit import Emitted, bindings_needed, emit, fits, most_bindings, words_needed
from tensorweft.kernels.webgpu.fusion.expression import (
    ExpressionBuilder,
    ExpressionNode,
    FusedExpression,
    buffers_of,
    fits_one_binding,
    memory_key,
)
from tensorweft.kernels.webgpu.fusion.programs import FusedAssertion, FusedMap, FusedMatMul, FusedReduce
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import broadcast, merge_axes, reshaped, transposed
from tensorweft.kernels.webgpu.tuning.defaults import Tile

_EPILOGUE_COST = 48  # at most, since a matmul's epilogue is compiled once for each column of its tile
_LONGEST_CHUNK = 16384  # an axis up to this long is reduced in one pass, however idle that leaves the adapter
_UNSPLIT_K = 2048
_UNPADDED_WORK = 2**22


def store(builder: ExpressionBuilder, expression: FusedExpression, out: GpuArray) -> None:
    """Compute an expression into `out`. In the buffer of `out` it may read only the elements that it writes."""
    context, producer = out.context, expression.root.producer
    if producer:
        epilogue = builder.viewed(expression, producer.shape, lambda layout: reshaped(layout, producer.shape))
        target = reshaped(out.layout, producer.shape)
        if epilogue and target and expression.size == math.prod(producer.shape) and producer.can_fuse(epilogue):
            producer.run(epilogue, out.view(target))
            return
        producer.finish()
        expression = builder.of(expression)
    if expression.root.array:
        if memory_key(expression.root.array) != memory_key(out):
            launch(COPY, out, expression.root.array)
        return
    emitted, in_place = _emit_for_output(context, expression, "fused", out, 1)
    launch(FusedMap(emitted.code, in_place, expression.root.loops), out, *emitted.inputs[in_place:], *emitted.tables)


def _emit_for_output(
    context: KernelContext, expression: FusedExpression, name: str, out: GpuArray, taken: int
) -> tuple[Emitted, bool]:
    """Emit an expression beside `taken` other bindings, and tell whether its first input is `out` itself."""
    own = next((x for x in expression.root.leaves if x.storage is out.storage), None)
    return emit(context, expression, name, most_bindings(context) - taken, own), own is not None


def assertion(
    context: KernelContext, expressions: list[FusedExpression], bounds: tuple[int, int] | None, failure: Failure
) -> GpuArray:
    """Launch an assertion on the first expression. A second one, if given, is its mask."""
    parts = [
        emit(context, x, name, bindings_needed(context, x.root.leaves))
        for x, name in zip(expressions, ("element", "mask"), strict=False)
    ]
    codes = tuple(part.code for part in parts)
    calls = [f"{code.definition[0]}({', '.join(f'{x}_load(offsets.{x})' for x in code.inputs)})" for code in codes]
    number, status = assertions.status_for(context, failure, expressions[0].dtype)
    plain = assertions.Assertion(number, bounds, expressions[0].dtype, sum((code.inputs for code in codes), ()), *calls)
    inputs, tables = [x for part in parts for x in part.inputs], [x for part in parts for x in part.tables]
    launch(FusedAssertion(plain, codes), status, *inputs, *tables)
    return assertions.unused_result(context)


class Producer(ABC):
    epilogue_copies = 1
    """How many copies of the epilogue the shader's code has."""

    def __init__(self, context: KernelContext, builder: ExpressionBuilder, shape: Shape, dtype: DType) -> None:
        self.context, self.builder, self.shape, self.dtype = context, builder, shape, dtype
        self.result: GpuArray | None = None

    def expression(self, dtype: DType) -> FusedExpression:
        return self.builder.apply(
            names.Cast, dtype, FusedExpression(ExpressionNode(self.dtype, producer=self), self.shape)
        )

    def finish(self) -> None:
        """Run with no epilogue, and keep the output in `result`."""
        out = allocate(self.context, self.shape, self.dtype)
        self.run(self.expression(self.dtype), out)
        self.result = out

    def can_fuse(self, epilogue: FusedExpression) -> bool:
        root = epilogue.root
        words = words_needed(self.arrays(), self.rank()) + len(root.leaves) * (self.rank() + 4)
        bindings = 1 + self.bindings() + bindings_needed(self.context, root.leaves)
        is_short = root.cost <= _EPILOGUE_COST and self.epilogue_copies * root.inlined <= MOST_INLINED
        return fits(self.context, words, bindings) and is_short and not root.loops

    @abstractmethod
    def arrays(self) -> list[GpuArray]:
        """The arrays that it reads."""

    @abstractmethod
    def bindings(self) -> int: ...

    @abstractmethod
    def rank(self) -> int: ...

    @abstractmethod
    def run(self, epilogue: FusedExpression, out: GpuArray) -> None: ...


def reduction(
    context: KernelContext,
    builder: ExpressionBuilder,
    combiner: str,
    x: FusedExpression,
    axes: tuple[int, ...],
    dtype: DType,
) -> FusedExpression:
    """Launch all passes of a reduction but the last, which becomes the producer of the expression returned."""
    accumulator, shape = Accumulator(combiner, dtype), without_axes(x.shape, axes)
    while True:
        x = _with_axes_last(builder, x, axes)
        if x.root.array and x.root.array.shape == x.shape and (passed := by_columns(accumulator, x.root.array)):
            x, axes = builder.of(passed), tuple(range(len(shape), passed.ndim))
            continue
        producer = _ReductionProducer(context, builder, accumulator, x)
        if producer.shape == (*shape, 1):
            return FusedExpression(producer.expression(dtype).root, shape)
        producer.finish()
        assert producer.result
        x, axes = builder.of(producer.result), tuple(range(len(shape), len(producer.shape)))


def _with_axes_last(builder: ExpressionBuilder, x: FusedExpression, axes: tuple[int, ...]) -> FusedExpression:
    """`x` with `axes` moved to the end, and merged where every array allows it. At least one of them remains."""
    layouts = [broadcast(leaf.layout, x.shape) for leaf in sorted(x.root.leaves, key=lambda leaf: -leaf.size)]
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = sorted(axes, key=lambda axis: -abs(layouts[0].strides[axis]) or -math.inf)
    lengths, _ = merge_axes([x.shape[axis] for axis in order], [[each.strides[a] for a in order] for each in layouts])
    shape = (*(x.shape[axis] for axis in kept), *lengths)
    moved = builder.viewed(x, shape, lambda layout: reshaped(transposed(layout, (*kept, *order)), shape))
    assert moved
    return moved


class _ReductionProducer(Producer):
    def __init__(
        self, context: KernelContext, builder: ExpressionBuilder, accumulator: Accumulator, x: FusedExpression
    ) -> None:
        self.accumulator, self.x = accumulator, x
        self.invocations_per_task, self.chunk = _invocations_and_chunk(context, x)
        super().__init__(context, builder, chunked_shape(x.shape, self.chunk), accumulator.partial)

    def arrays(self) -> list[GpuArray]:
        return self.x.root.leaves

    def bindings(self) -> int:
        return bindings_needed(self.context, self.x.root.leaves)

    def rank(self) -> int:
        return len(self.x.shape)

    def run(self, epilogue: FusedExpression, out: GpuArray) -> None:
        after, in_place = _emit_for_output(self.context, epilogue, "epilogue", out, 1 + self.bindings())
        free_bindings = most_bindings(self.context) - 1 - len(buffers_of([*after.inputs, *after.tables]))
        before = emit(self.context, self.x, "fused", free_bindings)
        program = FusedReduce(
            self.accumulator, self.x.dtype, before.code, after.code, in_place, self.invocations_per_task, self.chunk
        )
        inputs = [*_broadcast_all(before.inputs, self.x.shape), *_broadcast_all(after.inputs[in_place:], self.shape)]
        launch(program, out, *inputs, *before.tables, *after.tables)


def _broadcast_all(arrays: list[GpuArray], shape: Shape) -> list[GpuArray]:
    return [x.view(broadcast(x.layout, shape)) for x in arrays]


def _invocations_and_chunk(context: KernelContext, x: FusedExpression) -> tuple[int, int]:
    """How many invocations reduce each chunk, and its length.

    Chunks grow with the work, so that the partial results stay small even for a huge expression that is never stored.
    """
    tuning, length, binding_size = context.tuning, x.shape[-1], context.limits.binding_size
    largest = max(x.root.leaves, key=lambda leaf: leaf.size)
    contiguous = largest.layout.strides_in(x.shape)[-1] == 1
    invocations_per_task = (
        tuning.reduction_invocations
        if length > CHUNK and (contiguous or x.size // length < tuning.full_occupancy)
        else 1
    )
    if not all(fits_one_binding(leaf, binding_size) for leaf in buffers_of(x.root.leaves)):
        return invocations_per_task, min(tuning.reduction_chunk if contiguous else CHUNK, binding_size // 16)
    share = (
        min(max(x.size // tuning.full_occupancy, CHUNK), _LONGEST_CHUNK)
        if length > _LONGEST_CHUNK
        else _LONGEST_CHUNK // invocations_per_task
    )
    return invocations_per_task, ceil_divide(share, 4) * 4 * invocations_per_task


def product(
    builder: ExpressionBuilder, contraction: matmul.Contraction, result: Shape, dtype: DType
) -> FusedExpression:
    """A matmul as a producer. A small one avoids split-K and padding, which would cost it more dispatches."""
    program, shape, size_k = contraction.program(dtype), contraction.shape, contraction.a.shape[-1]
    if size_k <= _UNSPLIT_K:
        program = dataclasses.replace(program, slice_k=max(program.slice_k, matmul.in_whole_k_steps(size_k)))
    if math.prod(shape) * size_k < _UNPADDED_WORK and program.would_copy(contraction.a, contraction.b):
        program = dataclasses.replace(program, tile=Tile(4, 4))
    producer = _MatMulProducer(
        builder,
        program,
        [*program.prepared(contraction.a, contraction.b), *contraction.extras],
        shape,
        TYPES[dtype].computed_as,
    )
    if producer.shape[-3] == 1:
        return FusedExpression(producer.expression(dtype).root, result)
    producer.finish()
    assert producer.result
    total = reduction(producer.context, builder, names.Add, builder.of(producer.result), (len(shape) - 2,), dtype)
    return FusedExpression(total.root, result)


class _MatMulProducer(Producer):
    epilogue_copies = 8  # the columns of a GPU's largest tile

    def __init__(
        self,
        builder: ExpressionBuilder,
        program: matmul.MatMulProgram,
        operands: list[GpuArray],
        shape: Shape,
        dtype: DType,
    ) -> None:
        self.program, self.operands, a = program, operands, operands[0]
        super().__init__(
            a.context, builder, (*shape[:-2], ceil_divide(a.shape[-1], program.slice_k), *shape[-2:]), dtype
        )

    def arrays(self) -> list[GpuArray]:
        return self.operands

    def bindings(self) -> int:
        return len(self.operands)

    def rank(self) -> int:
        return len(self.shape)

    def run(self, epilogue: FusedExpression, out: GpuArray) -> None:
        if not epilogue.root.operation:
            return launch(self.program, out, *self.operands)
        after, in_place = _emit_for_output(self.context, epilogue, "epilogue", out, self.program.operands)
        inputs = _broadcast_all(after.inputs[in_place:], self.shape)
        launch(FusedMatMul(self.program, after.code, in_place), out, *self.operands, *inputs, *after.tables)
