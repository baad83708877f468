"""The programs of the forward pass on a GPU.

The keys are split into slices if they are many or the queries are few. Each slice then stores its sums, its largest
score and its total weight, and `Merge` combines them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.attention.rows import (
    Matrices,
    index_space,
    operands_of,
    row_parameters,
    row_uniforms,
)
from tensorweft.kernels.webgpu.families.attention.tiles import TILE, Tiling
from tensorweft.kernels.webgpu.launch.steps import float_bits
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_PREFILL = Template("families/attention/prefill.wgsl")
_DECODE = Template("families/attention/decode.wgsl")
_MERGE = Template("families/attention/merge.wgsl")

_MOST_DECODED_ROWS = 16
_LONGEST_DECODED_HEAD = 256


class Block(NamedTuple):
    """What one workgroup computes."""

    rows: int
    columns: int
    """Of the values."""
    lanes: int
    invocations: int
    tiling: Tiling | None
    """None for decode.wgsl."""

    @staticmethod
    def of(tuning: Tuning, rows: int, head_size: int, value_size: int, has_mask: bool, is_tiled: bool) -> "Block":
        longer = max(head_size, value_size)
        if is_tiled or rows > _MOST_DECODED_ROWS or longer > _LONGEST_DECODED_HEAD:
            tiling = Tiling.of(tuning, [value_size], has_two_tiles=has_mask)
            return Block(TILE, tiling.width, tiling.lanes, tiling.invocations, tiling)
        lanes = max(ceil_divide(longer, 8), 4)  # each has up to two vec4s
        return Block(ceil_divide(rows, ceil_divide(rows, 4)), value_size, lanes, lanes * min(128 // lanes, 16), None)


def shared_heads(batch: Sequence[int], k: Layout, v: Layout) -> int:
    """How many heads have the same keys and values. They are the batch's last axis."""
    return batch[-1] if batch and not (k.strides[-3] or v.strides[-3]) else 1


def certain_work(work: int, queries: int, keys: int, masks: Sequence[str]) -> int:
    """The part of `work` that is sure to be done: hidden keys are skipped, but causal queries see those before them."""
    return 0 if "mask" in masks else work * min(queries, keys) // (2 * keys) if "lengths" in masks else work


def forward_axes(extras: Sequence[str], slice_keys: int, layouts: Sequence[Layout]) -> list[list[SplitAxis | None]]:
    """The split axes of the output, q, k, v and the `extras`."""
    query, can_cut = SplitAxis("query"), "lengths" not in extras  # lengths count from the first key
    key = SplitAxis("key", slice_keys) if can_cut else None
    inner = {"k": (key, None), "v": (key, None), "mask": (query, key)}
    named = zip(("q", "k", "v", *extras), layouts[1:], strict=True)
    return [
        [*aligned_axes(layouts[0].shape, 3), SplitAxis("key") if can_cut else None, query, None],
        *([*aligned_axes(x.shape, 2), *inner.get(name, (query, None))] for name, x in named),
    ]


@dataclass(frozen=True)
class Forward:
    """Launch it with the output (..., slices, L, E), q, k, v, and then the operands that `extras` names."""

    block: Block
    slice_keys: int
    scale: float
    extras: tuple[str, ...]
    """Any of "mask", "lengths" and "statistics"."""
    is_partial: bool
    """Whether there are several slices. Each output row then ends in its largest score and total weight, as a vec4."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        block, (out, _, k, v) = self.block, layouts[:4]
        *batch, slices, queries, _ = out.shape
        (keys, head_size), value_size, heads = k.shape[-2:], v.shape[-1], shared_heads(batch, k, v)
        named = {
            name: Matrices.of(x, heads > 1, 3 if name == "out" else 2)
            for name, x in zip(("out", "q", "k", "v", *self.extras), layouts, strict=True)
        }
        blocks, parts = ceil_divide(queries * heads, block.rows), ceil_divide(value_size, block.columns)
        # The last rows go first, since with a causal mask they take longest.
        space = index_space(
            batch[: -1 if heads > 1 else None],
            named,
            slice=(slices, 0),
            column=(parts, block.columns),
            row=(blocks, -block.rows),
        )
        space.strides["out"][-3] = out.strides[-3]
        uniforms = row_uniforms(named, queries * heads, heads) | {
            "first_row": (blocks - 1) * block.rows,
            "keys": keys,
            "slices": slices,
            "slice_keys": self.slice_keys,
            "tasks_per_slice": parts * blocks,
            "scale": float_bits(self.scale),
            "q_size": head_size,
            "v_size": value_size,
        }
        parameters = row_parameters(named, ["q", "k", "v"], ["out"], ["out", "q", *self.extras]) | {
            "is_partial": self.is_partial,
            "has_lengths": "lengths" in named,
            "has_statistics": "statistics" in named,
            "sum_vec4s": ceil_divide(block.columns, 4 * block.lanes),
        }
        if block.tiling:
            code = _PREFILL.fill(**parameters, **block.tiling.parameters([("q", "k")], [("out", "v")]))
        else:
            sizes = {"rows": block.rows, "lanes": block.lanes, "groups": block.invocations // block.lanes}
            sizes |= {
                "head_vec4s": ceil_divide(head_size, 4 * block.lanes),
                "full_vec4s": head_size // 4 // block.lanes,
            }
            code = _DECODE.fill(**parameters, **sizes)
        invocations = math.prod(space.lengths) * block.invocations
        # Few rows wait for memory as long as many would compute.
        work = max(block.rows, 16) * min(self.slice_keys, keys) * (head_size + block.columns + 32) // block.invocations
        products = math.prod(batch) * queries * keys * (head_size + value_size)
        return Shader(
            code,
            operands_of(named, ["out", "statistics"]),
            space,
            uniforms,
            invocations,
            work,
            block.invocations,
            counted_work=certain_work(products, queries, keys, self.extras) // invocations,
            is_output_new=True,
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return forward_axes(self.extras, self.slice_keys, layouts)


@dataclass(frozen=True)
class Merge:
    """Launch it with the output (..., L, E), the slices' (..., slices, L, E + 4), and the statistics if wanted."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, partials, *statistics = layouts
        *batch, slices, queries, _ = partials.shape
        named = {"out": Matrices.of(out), "partials": Matrices.of(partials, inner=3)}
        named |= {"statistics": Matrices.of(statistics[0])} if statistics else {}
        space = index_space(batch, named, row=(queries, 1), column=(out.shape[-1] // 4, 4))
        uniforms = row_uniforms(named, queries, 1)
        uniforms |= {"slices": slices, "partials_stride_slice": partials.strides[-3], "v_size": out.shape[-1]}
        parameters = row_parameters(named, ["partials"], ["out"], named)
        at_once = 8 if tuning.attention_columns else 2
        code = _MERGE.fill(**parameters, is_partial=False, has_statistics=bool(statistics), at_once=at_once)
        operands = operands_of(named, ["out", "statistics"])
        return Shader(code, operands, space, uniforms, math.prod(space.lengths), 64 * slices, is_output_new=True)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        batch, query = aligned_axes(layouts[0].shape, 2), SplitAxis("query")
        return [[*batch, *[None] * (position == 1), query, None] for position in range(len(layouts))]
