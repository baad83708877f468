"""Attention with an online softmax: an invocation keeps some queries and their sums in registers, and walks the keys.

The keys are cut into parts if they are many or the queries are few. Each part then leaves its sums, its largest score
and its total weight, and a second step merges them.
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
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import padded
from tensorweft.kernels.webgpu.families.linalg.tiles import Panel
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.steps import Step, float_bits, grid
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_MERGE = Step("merge", "=out:ble sums:bple weights:bplw", grid(b=1, l=1, e=1))
_HELD_QUADS = 32  # of a query, and of its sums. Longer queries are loaded for each key, and longer sums are divided.
_SHORTEST_PART = 64
_MOST_TURNS = 4096  # of an invocation's loops, which bounds rounding errors and the time of a dispatch


@dataclass(frozen=True)
class Attending:
    """Launch it with the output (..., parts, L, E), q, k, v, and then what `masks` names."""

    rows: int
    part: int
    scale: float
    masks: tuple[str, ...]
    is_partial: bool
    """If so, the output has a quad more in each row, for the largest score and the total weight."""
    crew: int = 1
    """So many invocations with the same keys load each key and value together."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "q", "k", "v", *self.masks), layouts, strict=True))
        out, q, k, v = layouts[:4]
        *batch, parts, queries, _ = out.shape
        depth, width = q.shape[-1] // 4, v.shape[-1] // 4
        held = next(quads for quads in range(min(width, _HELD_QUADS), 0, -1) if width % quads == 0)
        strides = {name: [*x.strides_in(out.shape[1:])[:-2], 0, 0, 0] for name, x in named.items() if name != "out"}
        strides["out"] = [*out.strides[:-2], 4 * held, 0]
        strides["v"][-2] = 4 * held
        for name in {"k", "v", "mask"} & set(named):
            strides[name][-3] = named[name].strides[-1 if name == "mask" else -2] * self.part
        for position, (name, step) in enumerate({"start": self.part, "column": 4 * held, "row": self.rows}.items()):
            strides[name] = [*[0] * len(batch), *(step * (position == each) for each in range(3))]
        lengths = (*batch, parts, width // held, ceil_divide(queries, self.rows * self.crew) * self.crew)
        params = {f"{name}_row_step": x.strides[-2] for name, x in named.items()}
        params |= {"queries": queries, "keys": k.shape[-2], "part": self.part, "scale": float_bits(self.scale)}
        params |= {"depth": 4 * depth, "width": 4 * width, "mask_key_step": named.get("mask", k).strides[-1]}
        holes = {
            "quad_operands": ("q", "k", "v"),
            "rows": self.rows,
            "row_pairs": tuple(itertools.pairwise(range(self.rows))),
            "held_queries": depth * (depth <= _HELD_QUADS),
            "held_sums": held,
            "crew": self.crew,
            "shares": tuple(
                (name, count - 1, range(0, count, self.crew), range(count))
                for name, count in (("k", depth * (depth <= _HELD_QUADS)), ("v", held))
                if count
            ),
            "is_partial": self.is_partial,
            "has_lengths": "lengths" in named,
            "has_mask": "mask" in named,
            "mask_is_bool": named.get("mask", k).dtype.kind == "b",
        }
        operands = [
            Operand(name, x.dtype, "write" if name == "out" else "read", quads=name not in self.masks)
            for name, x in named.items()
        ]
        work = 4 * self.rows * (depth + held) * min(self.part, k.shape[-2])
        # Keys past a length are skipped. In causal use a query sees as many as come before it, at least.
        counted = work * min(queries, k.shape[-2]) // (2 * k.shape[-2]) if "lengths" in named else work
        shader = Shader("forward", holes, operands, Walk(list(lengths), strides), params, math.prod(lengths), work)
        shader = shader._replace(counted_work=counted, is_output_new=True)
        return shader._replace(workgroup=self.crew, extensions=("subgroups",)) if self.crew > 1 else shader

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        query, can_cut = Axis("query"), "lengths" not in self.masks  # lengths count from the first key
        key = Axis("key", self.part) if can_cut else None
        inner = {"q": (query, None), "k": (key, None), "v": (key, None), "mask": (query, key), "lengths": (query, None)}
        labels = [[*aligned_axes(layouts[0].shape, 3), Axis("key") if can_cut else None, query, None]]
        names = ("q", "k", "v", *self.masks)
        return labels + [[*aligned_axes(x.shape, 2), *inner[name]] for name, x in zip(names, layouts[1:], strict=True)]


def _in_quads(x: GpuArray) -> GpuArray:
    """`x`, or a copy whose rows are whole quads."""
    if x.shape[-1] and (panel := Panel.of("x", x.layout, -2, -1, 1)).quads and panel.along_depth:
        return x
    x = x[*(slice(None if stride else 1) for stride in x.layout.strides[:-2]),]
    copy = padded(x) if x.shape[-1] else full(x.context, (*x.shape[:-1], 4), 0, x.dtype)
    return copy[*[slice(None)] * (x.ndim - 2), : x.shape[-2]]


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
    context, keys, everything = q.context, k.shape[-2], [slice(None)] * (len(shape) - 1)
    if 0 in shape or not keys:
        return full(context, shape, 0, q.dtype)
    q, k, v = map(_in_quads, (q, k, v))
    given = {"mask": (mask, keys), "lengths": (lengths, 1)}
    masks = {name: x.broadcast_to((*x.shape[:-2], queries, length)) for name, (x, length) in given.items() if x}
    depth, width = q.shape[-1] // 4, v.shape[-1]
    fitting = (rows for least, rows in context.tuning.attention if queries >= rows and math.prod(shape[:-1]) >= least)
    most_rows = context.tuning.attention_quads // (depth + width // 4) if max(depth, width // 4) <= _HELD_QUADS else 1
    rows = min(next(fitting, 1), most_rows)
    wanted = ceil_divide(context.tuning.busy // 8 * rows, math.prod(batch) * queries)
    longest = _MOST_TURNS // (1 if depth <= _HELD_QUADS else ceil_divide(depth, 8))
    length = max(min(max(ceil_divide(keys, wanted), _SHORTEST_PART), longest), 1)
    parts = ceil_divide(keys, length)
    crew = context.tuning.attention_crew if rows > 1 and queries >= 0.75 * rows * context.tuning.attention_crew else 1
    program = Attending(rows, length, scale, tuple(masks), parts > 1, crew)
    if parts == 1:
        # In q's order, so that putting the heads side by side again copies nothing.
        order = [*sorted(range(len(shape) - 1), key=lambda axis: -abs(q.layout.strides[axis])), len(shape) - 1]
        out = allocate(context, tuple((*batch, queries, width)[axis] for axis in order), dtype or q.dtype)
        out = out.transpose(*map(order.index, range(len(shape))))
        launch(program, out[*everything[1:], None], q, k, v, *masks.values())
        return out[*everything, :columns]
    sums = allocate(context, (*batch, parts, queries, width + 4), dtypes.float32)
    launch(program, sums, q, k, v, *masks.values())
    sums = sums.with_shape((math.prod(batch), *sums.shape[-3:]))
    out = allocate(context, (math.prod(batch), queries, columns), dtype or q.dtype)
    _MERGE(out, *(sums[*[slice(None)] * 3, each] for each in (slice(columns), slice(width, None))))
    return out.with_shape(shape)
