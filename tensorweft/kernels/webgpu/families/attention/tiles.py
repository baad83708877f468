"""The sizes of tiles.wgsl, for some head sizes and an adapter's workgroup memory."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

TILE = 64
"""The rows, and the columns, of a tile of scores."""
_GROUPS = TILE // 4
_MOST_VEC4S = 4
"""The most that an invocation has of a row, over all sums, so that it needs at most 128 registers. Wider rows are
divided among workgroups."""
_BLOCK_BYTES = 80
_USUAL_BLOCKS = 264  # so that three workgroups fit in 64 KiB, and compute while another waits for memory
_OTHER_BYTES = 64  # those of `workgroup_max`, with padding


def _product_blocks(chunk: int) -> int:
    return chunk * (2 * _GROUPS + 1)


def _sum_blocks(step: int, row_vec4s: int) -> int:
    return step // 4 * (_GROUPS + row_vec4s)


def fit_together(sizes: Sequence[int]) -> bool:
    """Whether one shader has the registers for sums whose rows have these `sizes`."""
    return sum(ceil_divide(size, 4 * 16) for size in sizes) <= _MOST_VEC4S


class Tiling(NamedTuple):
    lanes: int
    chunk: int
    step: int
    vec4s: tuple[int, ...]
    """For each sum, those that an invocation has of each row."""

    @staticmethod
    def of(tuning: Tuning, sizes: Sequence[int], has_two_tiles: bool) -> "Tiling":
        """For sums whose rows have these `sizes`. A mask, or a gradient, has a second tile in registers."""
        room = (tuning.workgroup_bytes - _OTHER_BYTES) // _BLOCK_BYTES
        lanes = 8 if tuning.attention_columns == 8 and max(sizes) <= 64 and not has_two_tiles else 16
        most = min(_MOST_VEC4S, (room // 4 - _GROUPS) // lanes)
        vec4s = tuple(min(ceil_divide(size, 4 * lanes), most) for size in sizes)
        room = min(room, _USUAL_BLOCKS)
        step = 32 if _sum_blocks(32, lanes * max(vec4s)) <= room else 16
        return Tiling(lanes, 8 if _product_blocks(8) <= room else 4, step, vec4s)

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
            "blocks": max(_product_blocks(self.chunk), _sum_blocks(self.step, self.width // 4)),
            "products": tuple(products),
            "chunk": self.chunk,
            "chunk_loads": TILE * self.chunk // self.invocations,
            "sums": tuple((*pair, count) for pair, count in zip(sums, self.vec4s, strict=True)),
            "step": self.step,
            "step_columns": step_columns,
            "step_loads": self.step // _GROUPS,
            "later_columns": tuple((column, column - step_columns) for column in range(step_columns, columns)),
        }
