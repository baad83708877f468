"""The microkernels that measure an adapter's peak rates. Each comes in several forms, of which the fastest counts."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP_SIZE, IndexSpace, Shader, SplitAxis
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("peaks/peak.wgsl")
_REPEATS = 16


class Microkernel(NamedTuple):
    """Run it on float32s in [0, 1), whose number is a power of two from 2**16 on."""

    limit: Literal["flops", "exponentials", "copied_bytes", "read_bytes"]
    iterations: int
    chains: int = 0
    """The independent chains of arithmetic, each on a vec4. With none, it moves memory."""
    load_width: int = 4
    """The elements in each load."""
    is_interleaved: bool = False

    def tasks(self, size: int) -> int:
        return size // 256 if self.chains else size // (self.load_width * self.iterations)

    def amount(self, size: int) -> int:
        """The work of one call on `size` elements, in the unit of its `limit`."""
        if self.chains:
            return self.tasks(size) * self.iterations * _REPEATS * self.chains * (8 if self.limit == "flops" else 4)
        return size * (8 if self.limit == "copied_bytes" else 4)

    def run(self, x: GpuArray) -> GpuArray:
        out = allocate(x.context, (x.size if self.limit == "copied_bytes" else self.tasks(x.size),), dtypes.float32)
        launch(self, out, x)
        return out

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        copies, tasks = self.limit == "copied_bytes", self.tasks(layouts[1].size)
        code = _TEMPLATE.fill(
            computes=self.chains > 0,
            multiplies=self.limit == "flops",
            chains=self.chains,
            repeats=_REPEATS,
            copies=copies,
            load_width=self.load_width,
            vec4_starts=range(0, self.load_width, 4),
        )
        apart, step = (1, WORKGROUP_SIZE) if self.is_interleaved else (self.iterations, 1)
        uniforms = {"iterations": self.iterations, "invocation_stride": apart, "iteration_stride": step}
        operands = [Operand("out", dtypes.float32, "write", copies)]
        operands += [Operand("x", dtypes.float32, vectorized=not self.chains, by_eight=self.load_width == 8)]
        work = self.amount(layouts[1].size) // tasks
        return Shader(code, operands, IndexSpace([tasks], {}), uniforms, tasks, work)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[None], [None]]


def microkernels(tuning: Tuning, is_software: bool) -> Iterator[Microkernel]:
    iterations = 16 if is_software else 256
    yield from (Microkernel("flops", 3 * iterations // chains * 4, chains) for chains in (3, 6))
    yield Microkernel("exponentials", iterations, 2)
    for limit in ("copied_bytes", "read_bytes"):
        for load_width in {4, tuning.widest_word}:
            yield from (Microkernel(limit, each, load_width=load_width, is_interleaved=True) for each in (1, 16))
            yield Microkernel(limit, 128, load_width=load_width)
