"""The kernels of attention: which programs they launch, on how many slices of the keys."""

import math
from collections.abc import Mapping, Sequence

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, attention_gradient_shapes, attention_shape
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.families.attention import software
from tensorweft.kernels.webgpu.families.attention.forward import Block, Forward, Merge, shared_heads
from tensorweft.kernels.webgpu.families.attention.gradient import AXES, Cotangents, Gradient
from tensorweft.kernels.webgpu.families.attention.tiles import TILE, fit_together
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import padded, unbroadcast_batch
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota

_FEWEST_SPLIT_KEYS = 257  # fewer take less time than the dispatch that would merge them
_MOST_SUMMED = 4096
_MOST_SLICES = 64
"""The most that are made only to fill the GPU."""
_MOST_PARTIALS = 2**24
"""With more elements in the slices' sums, the queries go in blocks, so that memory stays linear."""


def _most_summed(k: GpuArray, v: GpuArray) -> int:
    """The most keys or queries that a workgroup sums. That bounds rounding errors and its time, and fits a binding."""
    size = max(k.shape[-1], v.shape[-1])
    most = min(_MOST_SUMMED // ceil_divide(size, 256), k.context.limits.binding_size // (4 * size))
    return max(most // TILE, 1) * TILE


def _with_vec4_rows(x: GpuArray) -> GpuArray:
    """`x`, or a zero-padded copy whose rows are aligned, whole vec4s."""
    if x.shape[-1] and (loader := Loader.of("x", x.layout, -2, -1, 1)).vectorized and loader.along_k:
        return x
    x = unbroadcast_batch(x)
    copy = padded(x) if x.shape[-1] else full(x.context, (*x.shape[:-1], 4), 0, x.dtype)
    return copy[..., : x.shape[-2], :]


def _masks(mask: GpuArray | None, lengths: GpuArray | None, queries: int, keys: int) -> dict[str, GpuArray]:
    given = {"mask": (mask, keys), "lengths": (lengths, 1)}
    return {name: x.broadcast_to((*x.shape[:-2], queries, length)) for name, (x, length) in given.items() if x}


def _allocate_like(x: GpuArray, shape: Shape, dtype: DType) -> GpuArray:
    """An array whose axes lie in the order of x's, so that merging the heads afterwards copies nothing."""
    order = [*sorted(range(len(shape) - 1), key=lambda axis: -abs(x.layout.strides[axis])), len(shape) - 1]
    out = allocate(x.context, tuple(shape[axis] for axis in order), dtype)
    return out.transpose(*map(order.index, range(len(shape))))


def _part(arrays: Mapping[str, GpuArray], axis: str, start: int, length: int) -> list[GpuArray]:
    """The operands, for `length` of the queries or keys."""
    chosen = slice(start, start + length)
    return [
        x[(..., *(chosen if each == axis else slice(None) for each in AXES.get(name, AXES["q"])))]
        for name, x in arrays.items()
    ]


def _block_and_slice(
    batch: Sequence[int], q: GpuArray, k: GpuArray, v: GpuArray, has_mask: bool, is_tiled: bool
) -> tuple[Block, int]:
    """What a workgroup computes, and from how many keys."""
    tuning, (keys, head_size), value_size = q.context.tuning, k.shape[-2:], v.shape[-1]
    heads = shared_heads(batch, k.layout, v.layout)
    block = Block.of(tuning, heads * q.shape[-2], head_size, value_size, has_mask, is_tiled)
    blocks = ceil_divide(heads * q.shape[-2], block.rows) * ceil_divide(value_size, block.columns)
    # Decoding needs many loads in flight. A tile keeps a compute unit busy with fewer invocations.
    occupancy = tuning.full_occupancy // (4 if block.tiling else 1)
    wanted = occupancy // (math.prod(batch) // heads * blocks * block.invocations) if keys >= _FEWEST_SPLIT_KEYS else 1
    slices = max(min(wanted, _MOST_SLICES), ceil_divide(keys, _most_summed(k, v)))
    return block, ceil_divide(keys, slices * TILE) * TILE


def _attend(
    q: GpuArray,
    k: GpuArray,
    v: GpuArray,
    mask: GpuArray | None,
    lengths: GpuArray | None,
    scale: float,
    dtype: DType,
    statistics: GpuArray | None = None,
) -> GpuArray:
    *batch, queries, columns = attention_shape(q, k, v, mask, lengths)
    context, keys = q.context, k.shape[-2]
    q, k, v = map(_with_vec4_rows, (q, k, v))
    masks, saved = _masks(mask, lengths, queries, keys), {"statistics": statistics} if statistics else {}
    program: Forward | software.Forward
    if saved or context.tuning.attention_columns:
        # The gradient computes the scores again in tiles, and they must round as they do here.
        block, length = _block_and_slice(batch, q, k, v, has_mask="mask" in masks, is_tiled=bool(saved))
        is_partial = length < keys or 4 + len(masks) + len(saved) > context.limits.bindings
        program = Forward(block, length, scale, (*masks, *(() if is_partial else saved)), is_partial)
    else:
        program = software.Forward.of(context.tuning, batch, q.layout, v.layout, scale, tuple(masks))
    out = _allocate_like(q, (*batch, queries, v.shape[-1]), dtype)
    if not program.is_partial:
        launch(program, out[..., None, :, :], q, k, v, *masks.values(), *saved.values())
        return out[..., :columns]
    slices, width = ceil_divide(keys, program.slice_keys), v.shape[-1] + 4
    fitting = max(_MOST_PARTIALS, out.size) // (math.prod(batch) * slices * width)
    step = min(max(fitting // TILE, 1) * TILE, queries)
    partials = allocate(context, (*batch, slices, step, width), dtypes.float32)
    for start in range(0, queries, step):
        sums = partials[..., : queries - start, :]
        launch(program, sums, *_part({"q": q, "k": k, "v": v, **masks}, "query", start, step))
        merged, *rest = _part({"out": out, **saved}, "query", start, step)
        launch(Merge(), merged, sums, *rest)
    return out[..., :columns]


@register_kernel(names.Attention, "webgpu")
def attention(
    q: GpuArray,
    k: GpuArray,
    v: GpuArray,
    mask: GpuArray | None,
    lengths: GpuArray | None,
    scale: float,
    dtype: DType | None = None,
) -> GpuArray:
    shape = attention_shape(q, k, v, mask, lengths)
    if 0 in shape or not k.shape[-2]:
        return full(q.context, shape, 0, dtype or q.dtype)
    return _attend(q, k, v, mask, lengths, scale, dtype or q.dtype)


@register_kernel(names.AttentionForward, "webgpu")
def attention_forward(
    q: GpuArray, k: GpuArray, v: GpuArray, mask: GpuArray | None, lengths: GpuArray | None, scale: float
) -> tuple[GpuArray, GpuArray]:
    *rows, _ = shape = attention_shape(q, k, v, mask, lengths)
    if 0 in rows or not k.shape[-2]:
        return full(q.context, shape, 0, q.dtype), full(q.context, (*rows, 2), 0, dtypes.float32)
    statistics = allocate(q.context, (*rows, 2), dtypes.float32)
    return _attend(q, k, v, mask, lengths, scale, q.dtype, statistics), statistics


@register_kernel(names.AttentionGradient, "webgpu")
def attention_gradient(
    q: GpuArray,
    k: GpuArray,
    v: GpuArray,
    mask: GpuArray | None,
    lengths: GpuArray | None,
    y: GpuArray,
    statistics: GpuArray,
    dy: GpuArray,
    scale: float,
    needed: tuple[str, ...],
) -> tuple[GpuArray, ...]:
    context, queries, keys = q.context, q.shape[-2], k.shape[-2]
    shapes = dict(zip(needed, attention_gradient_shapes(q, k, v, dy, needed), strict=True))
    if not (dy.size and keys):
        return tuple(full(context, shape, 0, dtypes.float32) for shape in shapes.values())
    inputs = dict(zip("qkv", map(_with_vec4_rows, (q, k, v)), strict=True))
    masks = _masks(mask, lengths, queries, keys)
    inputs["dy"] = allocate(context, (*dy.shape[:-1], inputs["v"].shape[-1] + 4), dtypes.uint32)
    launch(Cotangents(keys), inputs["dy"], dy, y, statistics, *([masks.pop("lengths")] if lengths else []))
    inputs |= masks
    outputs = {
        f"d{name}": _allocate_like(inputs[name], (*shape[:-1], inputs[name].shape[-1]), dtypes.float32)
        for name, shape in shapes.items()
    }
    positions = {"queries": iota(context, (queries, 1)), "keys": iota(context, (keys, 1))}
    step = _most_summed(inputs["k"], inputs["v"])
    can_join = len(inputs) + 2 <= context.limits.bindings and fit_together([k.shape[-1], v.shape[-1]])
    for group in [["dq"], ["dk", "dv"]] if can_join else [["dq"], ["dk"], ["dv"]]:
        if written := {name: outputs[name] for name in group if name in outputs}:
            read = {name: x for name, x in inputs.items() if name != "v" or list(written) != ["dv"]}
            program = Gradient(tuple(written), tuple(read), scale, lengths is not None)
            axis, length = ("key", keys) if "dq" in written else ("query", queries)
            for start in range(0, length, step):
                launch(program, *_part(written | read | positions, axis, start, step))
    return tuple(outputs[f"d{name}"][..., : shape[-1]] for name, shape in shapes.items())
