"""What a kernel tells the launcher. Nothing here knows a device limit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tensorweft.engine.shapes import Shape
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Preamble
from tensorweft.kernels.webgpu.runtime.layout import Layout, merge_axes
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

WORKGROUP = 64


class Walk(NamedTuple):
    """A way through an index space. The shader gets ``locate(task)``, a struct with an address for each name,
    and ``params.tasks``."""

    lengths: list[int]
    strides: dict[str, list[int]]

    @staticmethod
    def over(shape: Shape, strides: Mapping[str, Sequence[int]], follow: str | None = None) -> "Walk":
        """In row-major order, or in the order in which the operand `follow` lies in memory."""
        order = list(range(len(shape)))
        if follow:
            order.sort(key=lambda axis: -abs(strides[follow][axis]))
        lengths, steps = merge_axes([shape[a] for a in order], [[each[a] for a in order] for each in strides.values()])
        return Walk(lengths, dict(zip(strides, steps, strict=True)))


class Shader(NamedTuple):
    """A template that defines ``run(group, member)``, and all that it takes to launch it."""

    template: str
    holes: Mapping[str, Hashable]
    """These choose the source text, so lengths and strides do not belong here."""
    operands: Sequence[Operand]
    walk: Walk
    params: Mapping[str, int]
    """Uniforms, of type u32. Negative strides wrap around."""
    invocations: int
    work: int = 64
    """What one invocation costs, in multiply-adds or their like."""
    workgroup: int = WORKGROUP
    preamble: Preamble | None = None
    extensions: tuple[str, ...] = ()
    """Those of the driver's that it needs. The hole `subgroups` tells of that one."""
    calls: tuple[tuple[str, int], ...] = ()
    """Functions of the source whose cost comes on top of `work`, and how often an invocation calls each."""
    counted_work: int | None = None
    """The multiply-adds that an invocation is known to do."""
    is_output_new: bool = False
    """Whether the output is always a new array. If not, Ctrl-C lets a launch that has begun run to its end."""

    def in_teams(self, team: int, tuning: Tuning, value_type: str) -> "Shader":
        """With ``across_team``, which combines the template's Totals. A team of more than one is a workgroup."""
        shuffles = team > 1 and tuning.subgroups and value_type != "bool"
        return self._replace(
            template=f"{self.template} workgroup_reduce",
            holes={**self.holes, "team": team, "teams": team > 1},
            workgroup=team if team > 1 else WORKGROUP,
            extensions=("subgroups",) * shuffles,
        )


class Axis(NamedTuple):
    """A way to cut a launch in two. Every operand axis with this label is cut, after the same number of units."""

    label: Hashable
    unit: int = 1


class Program(Protocol):
    """One step of a kernel. It is hashable, and its methods are called once for each set of layouts."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader: ...

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        """For each axis of each operand, how it can be cut. The pieces must add up to the same result."""


def aligned_axes(shape: Shape, inner: int = 0) -> list[Axis | None]:
    """Labels for an operand that broadcasts: its axes, but for the `inner` last, are numbered from the end."""
    outer = shape[: len(shape) - inner]
    return [Axis(axis - len(outer)) if length > 1 else None for axis, length in enumerate(outer)]


def is_in_pairs(x: Layout, tuning: Tuning) -> bool:
    """Whether `x` lies in whole pairs of quads along some axis, on an adapter that loads a pair at once."""
    if tuning.widest_word < 8 or x.dtype.itemsize != 4 or x.source != "buffer" or x.strides.count(1) != 1:
        return False
    steps = (length if stride == 1 else stride for length, stride in zip(x.shape, x.strides, strict=True))
    return all(each % 8 == 0 for each in (x.offset, *steps))


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)
