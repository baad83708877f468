"""Attention on a software adapter: an invocation keeps some queries and their sums in registers, and loops over keys.

Its operands and its slices of the keys are those of forward.py.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.attention.forward import forward_axes
from tensorweft.kernels.webgpu.launch.steps import float_bits
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/attention/software.wgsl")
_MOST_VEC4S = 768
"""The most vec4s of queries and sums in an invocation."""
_REGISTER_VEC4S = 32
"""The most vec4s of a query, and of its sums, that stay in registers. A longer query is loaded again for each key, and
longer sums are divided among invocations."""
_MIN_SLICE_KEYS = 64
_MOST_ITERATIONS = 4096  # of an invocation's loops, which bounds rounding errors and the time of a dispatch


@dataclass(frozen=True)
class Forward:
    """Launch it with the output (..., slices, L, E), q, k, v, and then the operands that `masks` names."""

    rows: int
    """The queries of one invocation."""
    slice_keys: int
    """The keys in each slice."""
    scale: float
    masks: tuple[str, ...]
    is_partial: bool
    """Whether there are several slices. Each output row then ends in its largest score and total weight, as a vec4."""
    lanes: int
    """The lanes of a subgroup that have the same keys, and load each key and value together."""

    @staticmethod
    def of(
        tuning: Tuning, batch: Sequence[int], q: Layout, v: Layout, scale: float, masks: tuple[str, ...]
    ) -> "Forward":
        queries, keys, head_vec4s, value_vec4s = q.shape[-2], v.shape[-2], q.shape[-1] // 4, v.shape[-1] // 4
        total = math.prod(batch) * queries
        fitting = (rows for least, rows in tuning.attention_queries if queries >= rows and total >= least)
        is_in_registers = max(head_vec4s, value_vec4s) <= _REGISTER_VEC4S
        rows = min(next(fitting, 1), _MOST_VEC4S // (head_vec4s + value_vec4s) if is_in_registers else 1)
        wanted = ceil_divide(tuning.full_occupancy // 8 * rows, total)
        longest = _MOST_ITERATIONS // (1 if head_vec4s <= _REGISTER_VEC4S else ceil_divide(head_vec4s, 8))
        length = max(min(max(ceil_divide(keys, wanted), _MIN_SLICE_KEYS), longest), 1)
        lanes = tuning.attention_lanes if rows > 1 and queries >= 0.75 * rows * tuning.attention_lanes else 1
        return Forward(rows, length, scale, masks, length < keys, lanes)

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "q", "k", "v", *self.masks), layouts, strict=True))
        out, q, k, v = layouts[:4]
        *batch, slices, queries, _ = out.shape
        head_vec4s, value_vec4s = q.shape[-1] // 4, v.shape[-1] // 4
        sum_vec4s = next(count for count in range(min(value_vec4s, _REGISTER_VEC4S), 0, -1) if value_vec4s % count == 0)
        strides = {name: [*x.strides_in(out.shape[1:])[:-2], 0, 0, 0] for name, x in named.items() if name != "out"}
        strides["out"] = [*out.strides[:-2], 4 * sum_vec4s, 0]
        strides["v"][-2] = 4 * sum_vec4s
        for name in {"k", "v", "mask"} & set(named):
            strides[name][-3] = named[name].strides[-1 if name == "mask" else -2] * self.slice_keys
        # The last three axes of the index space are the slice of keys, the columns of the values, and the queries.
        corner = {"start": self.slice_keys, "column": 4 * sum_vec4s, "row": self.rows}
        for position, (name, step) in enumerate(corner.items()):
            strides[name] = [*[0] * len(batch), *(step * (position == each) for each in range(3))]
        lengths = (*batch, slices, value_vec4s // sum_vec4s, ceil_divide(queries, self.rows * self.lanes) * self.lanes)
        uniforms = {f"{name}_stride_row": x.strides[-2] for name, x in named.items()}
        uniforms |= {
            "queries": queries,
            "keys": k.shape[-2],
            "slice_keys": self.slice_keys,
            "scale": float_bits(self.scale),
            "head_size": 4 * head_vec4s,
            "value_size": 4 * value_vec4s,
            "mask_stride_key": named.get("mask", k).strides[-1],
        }
        query_vec4s = head_vec4s if head_vec4s <= _REGISTER_VEC4S else 0
        code = _TEMPLATE.fill(
            vec4_operands=("q", "k", "v"),
            rows=self.rows,
            row_pairs=tuple(itertools.pairwise(range(self.rows))),
            query_vec4s=query_vec4s,
            sum_vec4s=sum_vec4s,
            lanes=self.lanes,
            shared_loads=tuple(
                (name, count - 1, range(0, count, self.lanes), range(count))
                for name, count in (("k", query_vec4s), ("v", sum_vec4s))
                if count
            ),
            is_partial=self.is_partial,
            has_lengths="lengths" in named,
            has_mask="mask" in named,
            mask_is_bool=named.get("mask", k).dtype.kind == "b",
        )
        operands = [
            Operand(name, x.dtype, "write" if name == "out" else "read", vectorized=name not in self.masks)
            for name, x in named.items()
        ]
        work = 4 * self.rows * (head_vec4s + sum_vec4s) * min(self.slice_keys, k.shape[-2])
        # Keys past a query's length are skipped, so count only what causal attention is sure to see: the keys before
        # each query.
        counted = work * min(queries, k.shape[-2]) // (2 * k.shape[-2]) if "lengths" in named else work
        shader = Shader(code, operands, IndexSpace(list(lengths), strides), uniforms, math.prod(lengths), work)
        shader = shader._replace(counted_work=counted, is_output_new=True)
        return shader._replace(workgroup_size=self.lanes, extensions=("subgroups",)) if self.lanes > 1 else shader

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return forward_axes(self.masks, self.slice_keys, layouts)
