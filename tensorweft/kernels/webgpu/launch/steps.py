"""Programs for algorithms of many small steps, which describe their operands' axes by letters.

A step's shader depends on the dtypes alone.
"""

import math
import struct
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning


class Step(NamedTuple):
    """A template of `wgsl/steps/` that defines ``work_on(place)``. Call it with the arrays, and uniforms by keyword.

    ``place.x`` is where the task's tile begins in operand x, ``params.x_i`` is x's stride along the axis i, and
    ``params.length_i`` that axis's length. For an axis with tiles, ``count_i(place)`` is the length of this one.
    """

    template: str
    operands: str
    """Such as ``"=out:bI x:bi"``. The mark ``=`` is for writing and ``+`` for atomics. I has an element for each tile
    of i."""
    grid: tuple[tuple[str, int], ...]
    """The axes that tasks divide among them, and the length of a tile. Each task sees the whole of the others."""
    holes: tuple[tuple[str, Hashable], ...] = ()
    work: int = 256
    uniforms: tuple[tuple[str, int], ...] = ()

    def __call__(self, *arrays: GpuArray, **uniforms: int) -> None:
        launch(self._replace(uniforms=tuple(uniforms.items())) if uniforms else self, *arrays)

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        operands, params = [], dict(self.uniforms)
        strides = {letter: [tile * (each == letter) for each, _ in self.grid] for letter, tile in self.grid if tile > 1}
        tiled = tuple((letter, tile) for letter, tile in self.grid if tile > 1)
        for word, layout in zip(self.operands.split(), layouts, strict=True):
            name, letters = word.lstrip("=+").split(":")
            operands.append(
                Operand(name, layout.dtype, "write" if word[0] == "=" else "atomic" if word[0] == "+" else "read")
            )
            steps = dict(zip(letters, layout.strides, strict=True))
            strides[name] = [steps.get(letter, 0) * tile + steps.get(letter.upper(), 0) for letter, tile in self.grid]
            for letter, length in zip(letters, layout.shape, strict=True):
                params[f"{name}_{letter}"] = steps[letter]
                params.setdefault(f"length_{letter}", length)
        lengths = [ceil_divide(params[f"length_{letter}"], tile) for letter, tile in self.grid]
        is_complex = any(layout.dtype.kind == "c" for layout in layouts)
        holes = {"tiled": tiled, "complex": is_complex, **dict(self.holes)}
        return Shader(
            f"steps {self.template}",
            holes,
            operands,
            Walk(lengths, strides),
            params,
            math.prod(lengths),
            max(self.work, 16 * len(layouts) * math.prod(tile for _, tile in self.grid)),
        )

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        labels = [word.partition(":")[2] for word in self.operands.split()]
        cuts = {letter.upper(): Axis(letter) for letter, _ in self.grid}
        cuts |= {letter: Axis(letter, tile if letter.upper() in "".join(labels) else 1) for letter, tile in self.grid}
        return [list(map(cuts.get, letters)) for letters in labels]


def grid(**tiles: int) -> tuple[tuple[str, int], ...]:
    return tuple(tiles.items())


def float_bits(number: float) -> int:
    """A float as a uniform."""
    return int.from_bytes(struct.pack("<f", number), "little")


_SUM_CHUNK = 64
_SUM = Step("weighted_sum", "=out:bIj x:bij weights:bi", grid(b=1, i=_SUM_CHUNK, j=1), work=16 * _SUM_CHUNK)


def sum_rows(x: GpuArray, weights: GpuArray | None = None) -> GpuArray:
    """Sum (batch, rows, columns) over the rows, times the conjugates of the weights, in a tree of chunks."""
    while True:
        batch, rows, columns = x.shape
        out = x.new_empty(batch, ceil_divide(rows, _SUM_CHUNK), columns)
        _SUM(out, x, weights or x[:, :, 0], weighted=weights is not None)
        if rows <= _SUM_CHUNK:
            return out.with_shape((batch, columns))
        x, weights = out, None
