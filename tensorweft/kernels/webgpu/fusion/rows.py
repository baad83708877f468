"""The shader of a loop that has reductions or several outputs: how invocations share its rows, and its program."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Shape
from tensorweft.kernels.webgpu.codegen.linking import declared, renamed
from tensorweft.kernels.webgpu.codegen.program import (
    WORKGROUP_SIZE,
    IndexSpace,
    Shader,
    SplitAxis,
    aligned_axes,
    ceil_divide,
    ceil_power_of_two,
)
from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.fusion.emit import Operands, definitions, kernels_of, most_bindings, table_operands
from tensorweft.kernels.webgpu.fusion.expression import ExpressionNode, WgslFunction, fits_one_binding, nodes_of
from tensorweft.kernels.webgpu.fusion.passes import Pairs, Pass, Passes
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout, is_aligned
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_ROWS, _FUSED_ROWS = Template("fusion/rows.wgsl"), Template("fusion/fused_rows.wgsl")
_REDUCE = Template("fusion/row_reduce.wgsl")
_SHORT_SHARE = 64  # elements: an invocation takes so many in one shader, however idle that leaves the GPU
_LONGEST_SHARE = 16384
_MOST_VISITS = 32768  # of one invocation to its elements, since lavapipe ends loops after 65,535 iterations
_SIDE_BY_SIDE = 16  # rows in a workgroup, if they are neighbours in memory
_MOST_KEPT_BYTES = 128  # for each invocation: more would leave room for too few of them at a time


class RowSharing(NamedTuple):
    """How the invocations divide the rows."""

    invocations: int
    """The invocations that share a row."""
    spacing: int
    """Their distance in the workgroup. It is above 1 for strided rows, so that neighbours read neighbouring rows."""
    chunk: int
    """The elements of a row that are one task."""
    takes_whole_rows: bool = False

    @property
    def workgroup_size(self) -> int:
        return max(self.invocations * self.spacing, WORKGROUP_SIZE)


def sharing_for(
    arrays: Sequence[GpuArray], shape: Shape, row_rank: int, is_contiguous: bool, passes: int
) -> RowSharing:
    """The sharing for rows along the last `row_rank` axes. `passes` is an upper bound, and 0 if nothing is reduced.

    If a task cannot be a whole row, it is a chunk of the last axis. Chunks grow with the work, so that the partial
    results stay small even for a huge expression that is never stored.
    """
    context, size, length = arrays[0].context, math.prod(shape), math.prod(shape[-row_rank:])
    tuning, is_serial = context.tuning, context.tuning.reduction_invocations == 1
    if not passes:
        span = next(span for least, span in tuning.spans if size >= least)
        return RowSharing(1, 1, span) if is_serial else RowSharing(WORKGROUP_SIZE, 1, 4 * WORKGROUP_SIZE)

    def invocations_and_spacing(length: int) -> tuple[int, int]:
        if is_serial or length < 32 or (not is_contiguous and size // length >= tuning.full_occupancy):
            return 1, 1
        return (16 if length <= 256 else 64 if length <= 1024 else 256, 1) if is_contiguous else (16, _SIDE_BY_SIDE)

    invocations, spacing = invocations_and_spacing(length)
    share, is_busy = (
        ceil_divide(length, invocations),
        is_serial or 2 * size // length * invocations >= tuning.full_occupancy,
    )
    is_spread = not all(map(fits_one_binding, arrays))
    longest_chunk = min(tuning.reduction_chunk if is_contiguous else 256, context.limits.binding_size // 16)
    if share <= (min(_LONGEST_SHARE, _MOST_VISITS // passes) if is_busy else _SHORT_SHARE) and not (
        is_spread and (row_rank > 1 or length > longest_chunk)
    ):
        return RowSharing(invocations, spacing, ceil_divide(length, 4) * 4, takes_whole_rows=True)
    invocations, spacing = invocations_and_spacing(min(shape[-1], 1024))
    share = min(max(size // tuning.full_occupancy, 256 if is_serial else 32), _LONGEST_SHARE)
    return RowSharing(invocations, spacing, longest_chunk if is_spread else ceil_divide(share, 4) * 4 * invocations)


class RowCode(NamedTuple):
    """The generated part of the shader. Its arrays are the outputs, the inputs and then the tables."""

    sharing: RowSharing
    row_rank: int
    arrays: tuple[str, ...]
    outputs: tuple[str, ...]
    varying: tuple[str, ...]
    """The arrays that vary along a row. The others have an element for each task."""
    tables: tuple[str, ...]
    kernels: tuple[WgslFunction, ...]
    accumulators: tuple[tuple[tuple[Accumulator, DType], str], ...]
    variables: Pairs
    passes: tuple[Pass, ...]
    last_assignments: Pairs
    kept: Pairs
    kept_vec4s: int
    rolled: bool

    def parameters(self, layouts: Mapping[str, Layout], has_subgroups: bool) -> dict[str, Hashable]:
        """The parameters of `rows.wgsl`."""
        sharing, varying = self.sharing, {name: layouts[name] for name in self.varying}
        reducer = functools.partial(_reducer, sharing.invocations > 1, sharing.workgroup_size, has_subgroups)
        return {
            "invocations": sharing.invocations,
            "spacing": sharing.spacing,
            "reducers": tuple(reducer(*kind, suffix) for kind, suffix in self.accumulators),
            "addressed": self.arrays,
            "row_axes": range(self.row_rank - 1, 0, -1),
            "varying": tuple(
                (name, wgsl_type(x.dtype), name in self.outputs, self._is_vectorized(name, x), _repeats_in_vec4s(x))
                for name, x in varying.items()
            ),
            "variables": self.variables,
            "kept": self.kept,
            "kept_length": 4 * self.kept_vec4s * sharing.workgroup_size,
            "passes": self.passes,
            "last_assignments": self.last_assignments,
            "lanes": 1 if self.rolled else 4,
            "rolled": self.rolled,
            "is_prologue": False,
        }

    def shape_in(self, layouts: Sequence[Layout]) -> Shape:
        """The loop's shape, which all arrays have but those of partial results."""
        return max(layouts[: len(self.arrays)], key=lambda x: x.size).shape

    def operands(self, layouts: Sequence[Layout]) -> list[Operand]:
        named = zip(self.arrays, layouts, strict=False)
        return [
            *(
                Operand(n, x.dtype, "write" if n in self.outputs else "read", self._is_vectorized(n, x))
                for n, x in named
            ),
            *table_operands(self.tables, layouts[len(self.arrays) :]),
        ]

    def uniforms(self, layouts: Mapping[str, Layout]) -> dict[str, int]:
        row = {name: layouts[name].strides[-self.row_rank :] for name in self.varying}
        lengths = self.shape_in(list(layouts.values()))[-self.row_rank :]
        uniforms = {f"{name}_step_{axis}": step for name, steps in row.items() for axis, step in enumerate(steps)}
        return uniforms | {f"row_length_{axis}": length for axis, length in enumerate(lengths) if axis}

    def _is_vectorized(self, name: str, x: Layout) -> bool:
        """The last vec4 of a row may run past its end, if it is only read, or no other element follows."""
        if name not in self.varying or not is_aligned(x, 4):
            return False
        may_overrun = self.row_rank == 1 and (name not in self.outputs or (x.whole and x.size == x.shape[-1]))
        return may_overrun or x.shape[-1] % 4 == 0

    def as_prologue(self, shader: Shader, layouts: Sequence[Layout]) -> Shader:
        """The shader of a matrix-vector product, with this code to compute its vector."""
        named, has_subgroups = dict(zip(self.arrays, layouts, strict=False)), "subgroups" in shader.extensions
        code = _ROWS.fill(**self.parameters(named, has_subgroups) | {"is_prologue": True})
        text = code.render(workgroup_size=shader.workgroup_size, has_subgroups=has_subgroups)
        return shader.with_parameters(prologue=text)._replace(
            operands=[*shader.operands, *self.operands(layouts)], uniforms={**shader.uniforms, **self.uniforms(named)}
        )


def _repeats_in_vec4s(x: Layout) -> bool:
    return not x.strides[-1] and x.shape[-1] % 4 == 0


@functools.cache
def _reducer(
    is_shared: bool, workgroup_size: int, has_subgroups: bool, accumulator: Accumulator, dtype: DType, suffix: str
) -> str:
    code = _REDUCE.fill(**accumulator.parameters(dtype, compensates=True), is_shared=is_shared)
    text = code.render(
        workgroup_size=workgroup_size, has_subgroups=has_subgroups and wgsl_type(accumulator.partial) != "bool"
    )
    return renamed(text, {name: name + suffix for name in declared(text)})


@dataclass(frozen=True)
class FusedRows:
    """The arrays have the loop's shape. If its rows are cut into chunks, an output of a reduction has their number as
    its last axis."""

    code: RowCode
    row_stores: Pairs
    overwrites: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        code, sharing, rank = self.code, self.code.sharing, self.code.row_rank
        named = dict(zip(code.arrays, layouts, strict=False))
        shape = code.shape_in(layouts)
        length = math.prod(shape[-rank:])
        strides = {
            name: (*x.strides[:-rank], 0 if name in code.varying else x.strides[-1]) for name, x in named.items()
        }
        strides["start"] = (*[0] * (len(shape) - rank), sharing.chunk)
        tasks = (*shape[:-rank], ceil_divide(length, sharing.chunk))
        largest = max(named.values(), key=bytes_in)  # the tasks go in the order in which it lies in memory
        order = {"order": (*largest.strides[:-rank], largest.strides[-1] * sharing.chunk)}
        space = IndexSpace.over(tasks, strides | order, follow="order")
        del space.strides["order"]
        has_subgroups = tuning.subgroups and bool(code.accumulators) and sharing.invocations > 1
        filled = _FUSED_ROWS.fill(
            **code.parameters(named, has_subgroups),
            definitions=definitions(kernels=code.kernels),
            row_stores=self.row_stores,
            overwrites=self.overwrites and sharing.invocations > 1,
        )
        vec4s = ceil_divide(min(sharing.chunk, length), 4 * sharing.invocations)
        return Shader(
            filled,
            code.operands(layouts),
            space,
            {"length": length, "chunk": sharing.chunk, **code.uniforms(named)},
            math.prod(tasks) * sharing.invocations,
            work=64 * vec4s * len(code.varying) + 64,
            workgroup_size=sharing.workgroup_size,
            extensions=("subgroups",) * has_subgroups,
            calls=tuple((f"pass_{each.number}", vec4s) for each in code.passes),
            is_output_new=not self.overwrites,
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        code, length = self.code, self.code.shape_in(layouts)[-1]

        def axes_of(x: Layout) -> list[SplitAxis | None]:
            chunks = SplitAxis("chunk", code.sharing.chunk if x.shape[-1] == length else 1)
            return [
                *aligned_axes(x.shape, code.row_rank),
                *([chunks] if code.row_rank == 1 else [None] * code.row_rank),
            ]

        return [*map(axes_of, layouts[: len(code.arrays)]), *([None] for _ in code.tables)]


def launch_rows(
    outputs: Sequence[tuple[GpuArray, ExpressionNode]], shape: Shape, row_rank: int, sharing: RowSharing
) -> None:
    """Store each value in its array. A row is the last `row_rank` axes of `shape`."""
    context = outputs[0][0].context
    targets = {f"out_{i}": x for i, (x, _) in enumerate(outputs)}
    values = {name: value for name, (_, value) in zip(targets, outputs, strict=True)}
    per_row = {n: values.pop(n) for n, x in targets.items() if x.shape != shape or not _varies(x, row_rank)}
    nodes = nodes_of(value for _, value in outputs)
    operands = Operands(context, "fused", nodes, targets, most_bindings(context) - len(targets))
    passes = Passes(values, per_row, operands, row_rank, math.prod(shape))
    inputs = {name: x.broadcast_to(shape) for name, x in operands.inputs.items()}
    varying = (*values, *(name for name, x in inputs.items() if _varies(x, row_rank)))
    vec4s = ceil_power_of_two(ceil_divide(sharing.chunk, 4 * sharing.invocations))
    taken = sum(2 * max(accumulator.partial.itemsize, 4) for accumulator, _ in passes.kinds)
    room = min(context.tuning.workgroup_bytes // sharing.workgroup_size - taken, _MOST_KEPT_BYTES) // (4 * vec4s)
    code = _code_of(passes, operands, sharing, row_rank, tuple(targets), varying, room * (sharing.invocations > 1))
    row_stores = tuple((name, passes.names[node]) for name, node in per_row.items())
    overwrites = not targets.keys().isdisjoint(operands.names.values())
    program = FusedRows(code._replace(kept_vec4s=vec4s * bool(code.kept)), row_stores, overwrites)
    launch(program, *targets.values(), *inputs.values(), *operands.tables.values())


def prologue_for(value: ExpressionNode, size_k: int, invocations: int) -> tuple[RowCode, list[GpuArray]]:
    """The code with which a workgroup computes the vector of a matrix-vector product, and the arrays that it reads."""
    operands = Operands(value.leaves[0].context, "prologue", nodes_of([value]), {}, len(value.leaves))
    inputs = {name: x.broadcast_to((size_k,)) for name, x in operands.inputs.items()}
    passes, varying = (
        Passes({"vector": value}, {}, operands, 1, size_k),
        tuple(n for n in inputs if _varies(inputs[n], 1)),
    )
    code = _code_of(passes, operands, RowSharing(invocations, 1, 0), 1, (), varying, room=0)
    *early, last = code.passes
    return code._replace(passes=(*early, last._replace(stores=(), is_run=False))), list(inputs.values())


def _varies(x: GpuArray, row_rank: int) -> bool:
    return any(x.layout.strides[-row_rank:])


def _code_of(
    passes: Passes,
    operands: Operands,
    sharing: RowSharing,
    row_rank: int,
    outputs: tuple[str, ...],
    varying: tuple[str, ...],
    room: int,
) -> RowCode:
    planned, kept, rolled = passes.planned(operands.context.tuning, room)
    return RowCode(
        sharing,
        row_rank,
        (*outputs, *operands.inputs),
        outputs,
        varying,
        tuple(operands.tables),
        kernels_of(passes.nodes),
        tuple(passes.kinds.items()),
        passes.variables(),
        planned,
        passes.before(passes.count),
        kept,
        kept_vec4s=0,
        rolled=rolled,
    )
