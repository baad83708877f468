"""What a kernel tells the launcher: a `GpuProgram`, which gives a `Shader` for any layouts of its operands.

Nothing here knows a device limit.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tensorweft.engine.shapes import Shape
from tensorweft.kernels.webgpu.codegen.linking import Preamble
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import FilledTemplate
from tensorweft.kernels.webgpu.runtime.layout import Layout, merge_axes
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

WORKGROUP_SIZE = 64


class IndexSpace(NamedTuple):
    """A shader's tasks, as the points of a grid with these `lengths`, numbered in row-major order.

    The shader gets their number as ``params.tasks``. Its ``offsets_of(task)`` is a struct with a field for each name in
    `strides`: the task's coordinates times those strides, which is usually an address in the operand of that name.
    """

    lengths: list[int]
    strides: dict[str, list[int]]

    @staticmethod
    def over(shape: Shape, strides: Mapping[str, Sequence[int]], follow: str | None = None) -> "IndexSpace":
        """A task for each element of `shape`, with axes merged where the strides allow it.

        The tasks go in row-major order, or in the order in which the operand `follow` lies in memory.
        """
        order = list(range(len(shape)))
        if follow:
            order.sort(key=lambda axis: -abs(strides[follow][axis]))
        lengths, steps = merge_axes([shape[a] for a in order], [[each[a] for a in order] for each in strides.values()])
        return IndexSpace(lengths, dict(zip(strides, steps, strict=True)))


class Shader(NamedTuple):
    """WGSL that defines ``kernel_main(group_id, local_id)``, and all that it takes to launch it."""

    code: FilledTemplate
    """Each set of parameter values is compiled anew, so lengths and strides belong in `uniforms`."""
    operands: Sequence[Operand]
    """One for each array of the launch, in order."""
    space: IndexSpace
    uniforms: Mapping[str, int]
    """Each is a u32, which the shader reads as ``params.name``. Negative strides wrap around."""
    invocations: int
    """It is rounded up to whole workgroups, so `kernel_main` must skip those beyond its tasks."""
    work: int = 64
    """What one invocation costs, in multiply-adds or their like."""
    workgroup_size: int = WORKGROUP_SIZE
    preamble: Preamble | None = None
    """The WGSL of a custom kernel."""
    extensions: tuple[str, ...] = ()
    """The driver's extensions that it needs. A template's `has_subgroups` says whether "subgroups" is among them."""
    calls: tuple[tuple[str, int], ...] = ()
    """Functions of the source whose cost comes on top of `work`, and how often an invocation calls each."""
    counted_work: int | None = None
    """The multiply-adds that an invocation is certain to do, where that is known. They measure the GPU's speed."""
    is_output_new: bool = False
    """Whether the output is always a new array. If not, Ctrl-C lets a launch that has begun run to its end."""
    untouched_bytes: int = 0
    """How much of its operands it is certain not to use, as a lookup in a large table does not."""

    def with_parameters(self, /, **changes: Hashable) -> "Shader":
        """With other values for some of the template's parameters."""
        return self._replace(code=self.code.replace(**changes))

    def for_workgroup_reduce(self, invocations_per_task: int, tuning: Tuning, value_type: str) -> "Shader":
        """With the workgroup size and the extensions that workgroup_reduce.wgsl needs.

        If several invocations share each task, they are a whole workgroup.
        """
        if invocations_per_task == 1:
            return self
        shuffles = tuning.subgroups and value_type != "bool"
        return self._replace(workgroup_size=invocations_per_task, extensions=("subgroups",) * shuffles)


class SplitAxis(NamedTuple):
    """An axis along which the launcher may cut a launch in two, when its operands are too large for one shader.

    Every operand axis with the same label is cut after the same number of units. A unit is `unit` elements of this
    axis.
    """

    label: Hashable
    unit: int = 1


class GpuProgram(Protocol):
    """One launch of a kernel.

    It must be hashable: the launcher caches its plans, and calls `shader` once for each set of layouts.
    """

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader: ...

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        """For each axis of each operand, how it may be cut, or None.

        Running the pieces one after the other must give the result of the whole.
        """


def aligned_axes(shape: Shape, inner: int = 0) -> list[SplitAxis | None]:
    """Split axes for an operand that broadcasts: all but its `inner` last, labelled by their position from the end."""
    outer = shape[: len(shape) - inner]
    return [SplitAxis(axis - len(outer)) if length > 1 else None for axis, length in enumerate(outer)]


def can_load_eight(x: Layout, tuning: Tuning) -> bool:
    """Whether `x` lies in aligned groups of eight along some axis, on an adapter that loads eight elements at once."""
    if tuning.widest_word < 8 or x.dtype.itemsize != 4 or x.source != "buffer" or x.strides.count(1) != 1:
        return False
    steps = (length if stride == 1 else stride for length, stride in zip(x.shape, x.strides, strict=True))
    return all(each % 8 == 0 for each in (x.offset, *steps))


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def ceil_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
