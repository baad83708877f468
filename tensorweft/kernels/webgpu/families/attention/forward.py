"""Attention with an online softmax: an invocation keeps some queries and their sums in registers, and loops over keys.

The keys are split into slices if they are many or the queries are few. Each slice then stores its sums, its largest
score and its total weight, and a second dispatch merges them.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import attention_shape
from tensorweft.kernel_names import Attention
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import padded, unbroadcast_batch
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.steps import StepProgram, float_bits, reads, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/attention/forward.wgsl")
_MERGE = StepProgram(
    Template("families/attention/merge.wgsl"),
    [writes("out", "b", "l", "e"), reads("sums", "b", "p", "l", "e"), reads("weights", "b", "p", "l", "w")],
    tiles={"b": 1, "l": 1, "e": 1},
)
_REGISTER_VEC4S = 32
"""The most vec4s of a query, and of its sums, that stay in registers. A longer query is loaded again for each key, and
longer sums are divided among invocations."""
_MIN_SLICE_KEYS = 64
_MOST_ITERATIONS = 4096  # of an invocation's loops, which bounds rounding errors and the time of a dispatch


@dataclass(frozen=True)
class AttentionProgram:
    """Launch it with the output (..., slices, L, E), q, k, v, and then the operands that `masks` names."""

    rows: int
    """The queries of one invocation."""
    slice_keys: int
    """The keys in each slice."""
    scale: float
    masks: tuple[str, ...]
    is_partial: bool
    """Whether there are several slices. Each output row then ends in its largest score and total weight, as a vec4."""
    lanes: int = 1
    """The lanes of a subgroup that have the same keys, and load each key and value together."""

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
        query, can_cut = SplitAxis("query"), "lengths" not in self.masks  # lengths count from the first key
        key = SplitAxis("key", self.slice_keys) if can_cut else None
        inner = {"q": (query, None), "k": (key, None), "v": (key, None), "mask": (query, key), "lengths": (query, None)}
        labels = [[*aligned_axes(layouts[0].shape, 3), SplitAxis("key") if can_cut else None, query, None]]
        names = ("q", "k", "v", *self.masks)
        return labels + [[*aligned_axes(x.shape, 2), *inner[name]] for name, x in zip(names, layouts[1:], strict=True)]


def _with_vec4_rows(x: GpuArray) -> GpuArray:
    """`x`, or a zero-padded copy whose rows are aligned, whole vec4s."""
    if x.shape[-1] and (loader := Loader.of("x", x.layout, -2, -1, 1)).vectorized and loader.along_k:
        return x
    x = unbroadcast_batch(x)
    copy = padded(x) if x.shape[-1] else full(x.context, (*x.shape[:-1], 4), 0, x.dtype)
    return copy[..., : x.shape[-2], :]


@register_kernel(Attention, "webgpu")
def attention(
    q: GpuArray,
    k: GpuArray,
    v: GpuArray,
    mask: GpuArray | None,
    lengths: GpuArray | None,
    scale: float,
    dtype: DType | None = None,
) -> GpuArray:
    *batch, queries, columns = shape = attention_shape(q, k, v, mask, lengths)
    context, keys = q.context, k.shape[-2]
    if 0 in shape or not keys:
        return full(context, shape, 0, q.dtype)
    q, k, v = map(_with_vec4_rows, (q, k, v))
    given = {"mask": (mask, keys), "lengths": (lengths, 1)}
    masks = {name: x.broadcast_to((*x.shape[:-2], queries, length)) for name, (x, length) in given.items() if x}
    head_vec4s, value_size = q.shape[-1] // 4, v.shape[-1]
    tuning, value_vec4s = context.tuning, value_size // 4
    fitting = (rows for least, rows in tuning.attention_queries if queries >= rows and math.prod(shape[:-1]) >= least)
    is_in_registers = max(head_vec4s, value_vec4s) <= _REGISTER_VEC4S
    rows = min(next(fitting, 1), tuning.attention_vec4s // (head_vec4s + value_vec4s) if is_in_registers else 1)
    wanted = ceil_divide(tuning.full_occupancy // 8 * rows, math.prod(batch) * queries)
    longest = _MOST_ITERATIONS // (1 if head_vec4s <= _REGISTER_VEC4S else ceil_divide(head_vec4s, 8))
    length = max(min(max(ceil_divide(keys, wanted), _MIN_SLICE_KEYS), longest), 1)
    slices = ceil_divide(keys, length)
    lanes = tuning.attention_lanes if rows > 1 and queries >= 0.75 * rows * tuning.attention_lanes else 1
    program = AttentionProgram(rows, length, scale, tuple(masks), slices > 1, lanes)
    if slices == 1:
        # The output's axes lie in the order of q's, so that merging the heads afterwards copies nothing.
        order = [*sorted(range(len(shape) - 1), key=lambda axis: -abs(q.layout.strides[axis])), len(shape) - 1]
        out = allocate(context, tuple((*batch, queries, value_size)[axis] for axis in order), dtype or q.dtype)
        out = out.transpose(*map(order.index, range(len(shape))))
        launch(program, out[..., None, :, :], q, k, v, *masks.values())
        return out[..., :columns]
    sums = allocate(context, (*batch, slices, queries, value_size + 4), dtypes.float32)
    launch(program, sums, q, k, v, *masks.values())
    sums = sums.with_shape((math.prod(batch), *sums.shape[-3:]))
    out = allocate(context, (math.prod(batch), queries, columns), dtype or q.dtype)
    _MERGE(out, sums[..., :columns], sums[..., value_size:])
    return out.with_shape(shape)
