"""A direct convolution, for groups with too few filters to fill a matmul's tile."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.kernel_names import Add
from tensorweft.kernels._shared.convolution import Axis
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, MULTIPLY_ADD
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP_SIZE, IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.convolution import taps
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, MatMulProgram
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last
from tensorweft.kernels.webgpu.tuning.defaults import Tile, Tuning

_TEMPLATE = Template("families/convolution/direct.wgsl")
_LONGEST_K = 1024  # that is not divided between lanes or slices
_SHORTEST_DIVIDED_K = 256
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 16, 1024  # in a split-K slice; the most bounds rounding errors
_MOST_TAPS, _MOST_LOADS = 8, 40  # in an iteration
_MOST_LANES = 256  # whose 16 sums of one word fill the 16 KiB of workgroup memory that every adapter has


@dataclass(frozen=True)
class DirectProgram(MatMulProgram):
    """Launch it with the output (images, groups, slices, filters, positions), the filters a (groups, filters, channels,
    *window) with the strip's axis moved last, and the input b (images, groups, channels, *lengths).

    The tile is the filters and the strip of a task. Split-K slices that last axis of a.
    """

    axes: tuple[Axis, ...]
    strip_axis: int
    taps: int
    """Those along the strip's axis that one iteration takes."""
    lanes: int
    """The invocations that share a task: one, or a whole workgroup."""

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b = layouts
        results, along, (filters, strip) = {"out": out, **after}, self.axes[self.strip_axis], self.tile[:2]
        strides = {name: x.strides[:3] for name, x in results.items()}
        strides |= {"a": (0, a.strides[0], 0), "b": (*b.strides[:2], 0), "start": (0, 0, self.slice_k)}
        tasks, a_steps = _tasks(self.axes, self.strip_axis, strip), list(a.strides[3:-1])
        a_steps.insert(self.strip_axis, a.strides[-1])
        chunks = ceil_divide(min(self.slice_k, along.most_taps), self.taps)
        iterations = ceil_divide(chunks * a.shape[2] * _other_taps(self.axes, self.strip_axis), self.lanes)
        blocks = ceil_divide(a.shape[1], filters)

        uniforms = taps.uniforms_of(self.axes) | {"period": along.period, "slice_k": self.slice_k}
        uniforms |= {"filters": a.shape[1], "filter_blocks": blocks, "channels": a.shape[2], "iterations": iterations}
        uniforms |= {"a_step_filter": a.strides[1], "a_step_channel": a.strides[2], "b_step_channel": b.strides[2]}
        for i, axis in enumerate(self.axes):
            uniforms |= {f"tasks_{i}": tasks[i], f"gap_{i}": axis.gap, f"input_length_{i}": axis.length}
            uniforms |= {f"a_step_{i}": a_steps[i], f"a_tap_step_{i}": a_steps[i] * axis.tap_period}
            uniforms[f"b_step_{i}"] = b.strides[3 + i]
        for name, x in results.items():
            uniforms[f"{name}_stride_m"], uniforms[f"{name}_stride_n"] = x.strides[-2:]

        value_type, elements = wgsl_type(a.dtype), _elements(along, strip, self.taps)

        def products(tap: int) -> tuple[tuple[int, str], ...]:
            pairs = enumerate(itertools.product(range(filters), range(strip)))
            factors = ((i, f"a_{f}_{tap}", f"b_{j * along.step + tap * along.gap}") for i, (f, j) in pairs)
            return tuple((i, MULTIPLY_ADD[value_type].format(total=f"sums[{i}]", a=x, b=y)) for i, x, y in factors)

        code = _TEMPLATE.fill(
            type=value_type,
            **taps.parameters_of(self.axes),
            axes=tuple((i, i == self.strip_axis) for i in reversed(range(len(self.axes)))),
            strip_axis=self.strip_axis,
            strip=strip,
            filters=filters,
            taps=self.taps,
            is_ragged=self.taps > 1 and along.window % (self.taps * along.tap_period) != 0,
            elements=elements,
            updates=tuple((tap, products(tap)) for tap in range(self.taps)),
            accumulators=filters * strip,
            later_accumulators=range(strip, filters * strip),
            add=EXPRESSIONS[Add][value_type],
            is_cooperative=self.lanes > 1,
            is_convolution=False,
            results=tuple(results),
            vec4_results=(),
            epilogue="",
            epilogue_operands=(),
            epilogue_outputs=(),
            products=1,
        )
        operands = [Operand("out", out.dtype, "write"), Operand("a", a.dtype), Operand("b", b.dtype)]
        operands += [Operand(name, x.dtype) for name, x in after.items()]
        # A load takes several times as long as a multiply-add, and so does a product of two words.
        work = iterations * (filters * self.taps * (strip + 8) + 8 * len(elements)) * (8 if a.dtype.itemsize > 4 else 1)
        return Shader(
            code,
            operands,
            IndexSpace.over(out.shape[:3], strides),
            uniforms,
            math.prod(out.shape[:3]) * blocks * math.prod(tasks) * self.lanes,
            work=work,
            workgroup_size=max(self.lanes, WORKGROUP_SIZE),
            is_output_new=True,
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        image, group, row, whole = SplitAxis("image"), SplitAxis("group"), SplitAxis("row"), [None] * len(self.axes)
        return [[image, group, None, row, None], [group, row, None, *whole], [image, group, None, *whole]]


def _tasks(axes: Sequence[Axis], strip_axis: int, strip: int) -> list[int]:
    """The tasks along each axis."""
    return [
        axis.phases * ceil_divide(axis.most_results, strip) if i == strip_axis else axis.results
        for i, axis in enumerate(axes)
    ]


def _other_taps(axes: Sequence[Axis], strip_axis: int) -> int:
    return math.prod(axis.most_taps for i, axis in enumerate(axes) if i != strip_axis)


def _elements(axis: Axis, strip: int, count: int) -> tuple[int, ...]:
    """The coordinates that `count` taps meet for the results of a strip, counted from the first."""
    return tuple(sorted({i * axis.step + tap * axis.gap for i in range(strip) for tap in range(count)}))


def _evenly(length: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most` that cover `length`."""
    return ceil_divide(length, ceil_divide(length, most))


def as_direct(x: GpuArray, weight: GpuArray, axes: tuple[Axis, ...]) -> Contraction | None:
    """This kernel, if it suits x (images, groups, channels, ...) and weight (groups, filters, channels, ...)."""
    tuning, (groups, filters, channels), is_wide = x.context.tuning, weight.shape[:3], x.dtype.itemsize > 4
    size_k, positions = channels * math.prod(a.most_taps for a in axes), math.prod(a.results for a in axes)
    shape = x.shape[0], groups, filters, positions
    # A workgroup shares K in a gradient of the weights, and where a few invocations would take long.
    has_large_windows = math.prod(weight.shape[3:]) > positions
    divides_k = size_k >= _SHORTEST_DIVIDED_K and (has_large_windows or math.prod(shape) <= tuning.full_occupancy)
    if filters > tuning.direct_filters or (size_k > _LONGEST_K and not divides_k):
        return None
    long_axes = [i for i, axis in enumerate(axes) if axis.results > 1] or [*range(len(axes))]
    strip_axis = long_axes[-2:][0]  # neighbouring invocations take the last
    along, rows = axes[strip_axis], _evenly(filters, 4 if divides_k or is_wide else 8)
    strip = 8 if rows == 1 and (divides_k or len(long_axes) > 1) else 4
    if divides_k or along.most_results < 4:
        strip = _evenly(along.most_results, strip)
    counts = (_evenly(along.most_taps, most) for most in range(_MOST_TAPS, 0, -1))
    count = next(n for n in counts if len(_elements(along, strip, n)) + n * rows <= _MOST_LOADS // (1 + is_wide))

    lanes, slice_k = 1, along.window
    if divides_k:
        lanes = min(tuning.reduction_invocations, _MOST_LANES // (1 + is_wide))
        per_chunk = channels * _other_taps(axes, strip_axis)
        if per_chunk > _MOST_ITERATIONS * lanes:
            return None
        tasks = x.shape[0] * groups * ceil_divide(filters, rows) * math.prod(_tasks(axes, strip_axis, strip))
        chunks = ceil_divide(along.window, count * ceil_divide(tuning.full_occupancy, tasks * lanes))
        fewest, most = ceil_divide(_FEWEST_ITERATIONS * lanes, per_chunk), _MOST_ITERATIONS * lanes // per_chunk
        slice_k = count * min(max(chunks, fewest), most)
    program = DirectProgram(Tile(rows, strip), slice_k, False, axes, strip_axis, count, lanes)
    a = weight.view(axis_last(weight.layout, 3 + strip_axis))
    return Contraction(MatMulProgram, a, x, shape, positions, (), (program, (a, x)))
