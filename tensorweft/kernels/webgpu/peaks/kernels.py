"""The microkernels that find an adapter's limits. Each comes in several forms, of which the fastest counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP, Axis, Shader, Walk
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_REPEATS = 16


class Microkernel(NamedTuple):
    """Run it on float32s in [0, 1), whose number is a power of two from 2**16 on."""

    limit: str
    """"flops", "exponentials", "copied_bytes" or "read_bytes"."""
    turns: int
    chains: int = 0
    """Of arithmetic, each a vector."""
    loaded: int = 4
    """The elements in each load."""
    is_interleaved: bool = False

    def tasks(self, size: int) -> int:
        return size // 256 if self.chains else size // (self.loaded * self.turns)

    def amount(self, size: int) -> int:
        """What a call gets through, in the limit's unit."""
        if self.chains:
            return self.tasks(size) * self.turns * _REPEATS * self.chains * (8 if self.limit == "flops" else 4)
        return size * (8 if self.limit == "copied_bytes" else 4)

    def run(self, x: GpuArray) -> GpuArray:
        out = allocate(x.context, (x.size if self.limit == "copied_bytes" else self.tasks(x.size),), dtypes.float32)
        launch(self, out, x)
        return out

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        copies, tasks = self.limit == "copied_bytes", self.tasks(layouts[1].size)
        holes = {"computes": self.chains > 0, "multiplies": self.limit == "flops", "copies": copies}
        numbers = {"chains": self.chains, "repeats": _REPEATS, "loaded": self.loaded, "quads": range(0, self.loaded, 4)}
        member_step, turn_step = (1, WORKGROUP) if self.is_interleaved else (self.turns, 1)
        params = {"turns": self.turns, "member_step": member_step, "turn_step": turn_step}
        operands = [Operand("out", dtypes.float32, "write", copies)]
        operands += [Operand("x", dtypes.float32, quads=not self.chains, paired=self.loaded == 8)]
        work = self.amount(layouts[1].size) // tasks
        return Shader("peak", {**holes, **numbers}, operands, Walk([tasks], {}), params, tasks, work)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [[None], [None]]


def microkernels(tuning: Tuning, is_software: bool) -> Iterator[Microkernel]:
    turns = 16 if is_software else 256
    yield from (Microkernel("flops", 3 * turns // chains * 4, chains) for chains in (3, 6))
    yield Microkernel("exponentials", turns, 2)
    for limit in ("copied_bytes", "read_bytes"):
        for loaded in {4, tuning.widest_word}:
            yield from (Microkernel(limit, each, loaded=loaded, is_interleaved=True) for each in (1, 16))
            yield Microkernel(limit, 128, loaded=loaded)
