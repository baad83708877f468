"""A short way to write a program: name each operand's axes, and say which of them to divide among tasks.

It suits algorithms of many small steps. Every length and stride is a uniform, so a step's shader depends on the dtypes
alone.
"""

import math
import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Access, Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning


class PerTile(NamedTuple):
    """An operand's axis that has one element for each tile of the axis `name`, such as a partial sum."""

    name: str


class StepOperand(NamedTuple):
    name: str
    axes: tuple[str | PerTile, ...]
    access: Access
    vectorized: bool = False
    """Whether it is accessed in aligned fours along its last axis. A launch is then cut only between tiles."""


def reads(name: str, *axes: str | PerTile, vectorized: bool = False) -> StepOperand:
    return StepOperand(name, axes, "read", vectorized)


def writes(name: str, *axes: str | PerTile, vectorized: bool = False) -> StepOperand:
    """The shader may read this operand too."""
    return StepOperand(name, axes, "write", vectorized)


def updates_atomically(name: str, *axes: str | PerTile) -> StepOperand:
    return StepOperand(name, axes, "atomic")


class StepProgram:
    """A kernel step whose template includes steps.wgsl and defines ``run_task(offsets)``.

    Call it with an array for each operand, the output first, and with any further uniforms by keyword.

    `tiles` names the axes that are divided among tasks, each with the length of its tiles. A task sees the whole of
    every other axis. `work` is a task's cost in multiply-adds, and `parameters` are the template's own. For an operand
    x and an axis i, the shader gets:

    - ``offsets.x``, the address in x at which the task's tile begins;
    - ``params.x_stride_i`` and ``params.length_i``;
    - if i has tiles of several elements, ``count_i(offsets)``, the length of this one.
    """

    def __init__(
        self,
        template: Template,
        operands: Sequence[StepOperand],
        tiles: Mapping[str, int],
        work: int = 256,
        **parameters: Hashable,
    ) -> None:
        self.template, self.operands, self.tiles, self.work = template, operands, tiles, work
        self.parameters = parameters

    def __call__(self, *arrays: GpuArray, **uniforms: int) -> None:
        launch(_StepProgram(self, tuple(uniforms.items())), *arrays)


class _StepProgram(NamedTuple):
    step: StepProgram
    uniforms: tuple[tuple[str, int], ...]

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        step, tiles, operands, uniforms = self.step, self.step.tiles, [], dict(self.uniforms)
        tiled = tuple((axis, tile) for axis, tile in tiles.items() if tile > 1)
        strides = {axis: [tile * (each == axis) for each in tiles] for axis, tile in tiled}
        for (name, axes, access, vectorized), layout in zip(step.operands, layouts, strict=True):
            operands.append(Operand(name, layout.dtype, access, vectorized=vectorized))
            between_tiles = {}
            for axis, length, stride in zip(axes, layout.shape, layout.strides, strict=True):
                if isinstance(axis, PerTile):
                    between_tiles[axis.name], label = stride, f"{axis.name}_tiles"
                else:
                    between_tiles[axis], label = stride * tiles.get(axis, 0), axis
                uniforms[f"{name}_stride_{label}"] = stride
                uniforms.setdefault(f"length_{label}", length)
            strides[name] = [between_tiles.get(axis, 0) for axis in tiles]
        lengths = [ceil_divide(uniforms[f"length_{axis}"], tile) for axis, tile in tiles.items()]
        is_complex = any(layout.dtype.kind == "c" for layout in layouts)
        code = step.template.fill(tiled_axes=tiled, is_complex=is_complex, **step.parameters)
        work = max(step.work, 16 * len(layouts) * math.prod(tiles.values()))
        return Shader(code, operands, IndexSpace(lengths, strides), uniforms, math.prod(lengths), work)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        used = {axis for operand in self.step.operands for axis in operand.axes}
        is_vectorized = any(operand.vectorized for operand in self.step.operands)
        splits: dict[str | PerTile, SplitAxis] = {}
        for axis, tile in self.step.tiles.items():
            splits[PerTile(axis)] = SplitAxis(axis)
            splits[axis] = SplitAxis(axis, tile if is_vectorized or PerTile(axis) in used else 1)
        return [list(map(splits.get, operand.axes)) for operand in self.step.operands]


def float_bits(number: float) -> int:
    """A float32 as a uniform, which the shader reads with ``bitcast<f32>``."""
    return int.from_bytes(struct.pack("<f", number), "little")


_SUM_CHUNK = 64
_SUM = StepProgram(
    Template("launch/weighted_sum.wgsl"),
    [writes("out", "b", PerTile("i"), "j"), reads("x", "b", "i", "j"), reads("weights", "b", "i")],
    tiles={"b": 1, "i": _SUM_CHUNK, "j": 1},
    work=16 * _SUM_CHUNK,
)


def sum_rows(x: GpuArray, weights: GpuArray | None = None) -> GpuArray:
    """Sum x (batch, rows, columns) over its rows, each times the conjugate of its weight, in a tree of chunks."""
    while True:
        batch, rows, columns = x.shape
        out = x.new_empty(batch, ceil_divide(rows, _SUM_CHUNK), columns)
        _SUM(out, x, weights or x[:, :, 0], weighted=weights is not None)
        if rows <= _SUM_CHUNK:
            return out.with_shape((batch, columns))
        x, weights = out, None
