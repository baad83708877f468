"""The sizes of tiles.wgsl, for some head sizes and an adapter's workgroup memory."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

TILE = 64
"""The rows, and the columns, of a tile of scores."""
_GROUPS = TILE // 4
_MOST_VEC4S = 4
"""The most that an invocation has of a row of one sum. Wider rows are divided among workgroups."""
_MOST_BYTES = 21 * 1024  # so that three workgroups fit in 64 KiB, and compute while another waits for memory
_OTHER_BYTES = 64  # those of `workgroup_max`, with padding


class Tiling(NamedTuple):
    lanes: int
    chunk: int
    step: int
    vec4s: tuple[int, ...]
    """For each sum, those that an invocation has of each row."""

    @staticmethod
    def of(tuning: Tuning, sizes: Sequence[int]) -> "Tiling":
        """For sums whose rows have these `sizes`."""
        room = (min(tuning.workgroup_bytes, _MOST_BYTES) - _OTHER_BYTES) // 16
        lanes = TILE // (tuning.attention_columns or 4)
        if sum(ceil_divide(size, 4 * lanes) for size in sizes) > _MOST_VEC4S:
            lanes = 16
        most = min(_MOST_VEC4S, (room // 16 - _GROUPS - 1) // lanes)
        vec4s = tuple(min(ceil_divide(size, 4 * lanes), most) for size in sizes)
        step = 32 if 32 * (_GROUPS + 1 + lanes * max(vec4s)) <= room else 16
        return Tiling(lanes, 8 if room >= 2 * TILE * 9 else 4, step, vec4s)

    @property
    def invocations(self) -> int:
        return _GROUPS * self.lanes

    @property
    def width(self) -> int:
        """The elements that a workgroup has of each row of a sum."""
        return 4 * self.lanes * max(self.vec4s)

    def parameters(self, products: Sequence[tuple[str, str]], sums: Sequence[tuple[str, str]]) -> dict[str, Hashable]:
        """`sums` has the name and the operand of each."""
        columns, step_columns = TILE // self.lanes, self.step // self.lanes
        return {
            "lanes": self.lanes,
            "columns": columns,
            "tile_vec4s": max(2 * TILE * (self.chunk + 1), self.step * (_GROUPS + 1 + self.width // 4)),
            "products": tuple(products),
            "chunk": self.chunk,
            "chunk_loads": TILE * self.chunk // self.invocations,
            "sums": tuple((*pair, count) for pair, count in zip(sums, self.vec4s, strict=True)),
            "step": self.step,
            "step_columns": step_columns,
            "step_loads": self.step // _GROUPS,
            "later_columns": tuple((column, column - step_columns) for column in range(step_columns, columns)),
        }
