"""Attention and rotary embedding. The scores are materialized only if a model outputs or modifies them."""

import math
from typing import Any

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import Body, on_device, operator, positions, widened
from tensorweft.ops._shared.convert import cast


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshape (batch, length, heads * width) to (batch, heads, length, width), unless it has four axes already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def append_to_cache(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else tw.concatenate([past, cast(x, past.dtype)], 2)


def restrict_mask(mask: Tensor | None, allowed: Tensor) -> Tensor:
    return allowed if mask is None else mask & allowed if mask.dtype.kind == "b" else tw.where(allowed, mask, -math.inf)


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    return tw.repeat(widened(x), q.shape[1] // x.shape[1], 1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, lengths: Any, scale: Any, softcap: float = 0.0, stage: int | None = None
) -> tuple[Tensor, ...]:
    """The result, and if asked the scores at a `stage`: raw, capped, masked or normalized."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if stage is None and not softcap:
        y = tw.nn.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True, key_lengths=lengths)
        return (cast(y, q.dtype),)
    raw = widened(q) @ _for_each_query_head(k, q).mT * scale
    masked = capped = softcap * tw.tanh(raw / softcap) if softcap else raw
    if lengths is not None:
        mask = restrict_mask(mask, positions(k.shape[2], k) < lengths[..., None])
    if mask is not None:
        masked = tw.where(mask, capped, -math.inf) if mask.dtype.kind == "b" else capped + mask
    fully_masked = (masked == -math.inf).all(-1, keepdims=True)
    weights = tw.where(fully_masked, 0, tw.nn.softmax(tw.where(fully_masked, 0, masked)))
    y = cast(weights @ _for_each_query_head(v, q), q.dtype)
    return y, cast((raw, capped, masked, weights)[stage or 0], q.dtype)


@operator("Attention", upcast=True, keep_dtype="past_key past_value", result_types="query key value query")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> tuple[Tensor, ...]:
    q = split_heads(query, q_num_heads)
    k = append_to_cache(past_key, split_heads(key, kv_num_heads))
    v = append_to_cache(past_value, split_heads(value, kv_num_heads))
    lengths = nonpad_kv_seqlen if nonpad_kv_seqlen is None else cast(nonpad_kv_seqlen, tw.int32).reshape(-1, 1, 1)
    offset = past_key.shape[2] if past_key is not None else 0 if lengths is None else lengths - q.shape[2]
    position_ids, ahead = positions(q.shape[2], q) + offset, 0 if is_causal else right_window_size
    if ahead >= 0:
        limit = tw.maximum(position_ids + min(ahead, 2**30) + 1, 0)
        lengths = limit if lengths is None else tw.minimum(lengths, limit)
    if mask is not None:
        mask = mask if mask.dtype.kind in "bf" else cast(mask, q.dtype)
        hidden = -math.inf if mask.dtype.kind == "f" else False
        mask = tw.pad(mask, {-1: (0, k.shape[2] - mask.shape[-1])}, constant_values=hidden) if mask.ndim else mask
    if left_window_size >= 0:
        mask = restrict_mask(mask, positions(k.shape[2], k) >= position_ids[..., None] - min(left_window_size, 2**30))
    y, *scores = attend(q, k, v, mask, lengths, scale, softcap, qk_matmul_output_mode if outputs > 3 else None)
    return merge_heads(y) if query.ndim == 3 else y, k, v, *scores


@operator("ai.onnx.preview.FlexAttention", upcast=True, folds=False)
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
    scale: float | None = None,
    softmax_precision: int = 0,
    backend: Backend,
) -> Tensor:
    def modified(x: Tensor, body: Body | None) -> Any:
        return on_device(body(x)[0], backend) if body else x

    if not (score_mod or prob_mod):
        return attend(q, k, v, None, None, scale)[0]
    scores = q @ _for_each_query_head(k, q).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    y: Tensor = modified(tw.nn.softmax(modified(scores, score_mod)), prob_mod) @ _for_each_query_head(v, q)
    return y


@operator("RotaryEmbedding", frozen="cos sin", upcast=True, keep_dtype="cos sin")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    tables = (each if position_ids is None else tw.take(each, position_ids, 0) for each in (cos, sin))
    cos, sin = (widened(each)[:, None, :, :half] for each in tables)
    rotated = heads[..., : 2 * half]
    a, b = (rotated[..., ::2], rotated[..., 1::2]) if interleaved else (rotated[..., :half], rotated[..., half:])
    rotated = tw.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).reshape(rotated.shape)
    y = cast(rotated, x.dtype) if rotated.shape == heads.shape else heads.at[..., : 2 * half].set(rotated)
    return merge_heads(y) if x.ndim == 3 else y
