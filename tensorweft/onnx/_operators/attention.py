"""Attention and rotary embedding. The scores are held only where a model asks to see or change them."""

import math
from typing import Any

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import Body, on_device, operator, positions, widened
from tensorweft.ops._shared.convert import cast


def heads_first(x: Tensor, heads: int) -> Tensor:
    """(batch, length, heads * width) as (batch, heads, length, width). With four axes it is that already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def heads_last(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def after(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else tw.concatenate([past, cast(x, past.dtype)], 2)


def restricted(mask: Tensor | None, allowed: Tensor) -> Tensor:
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
        mask = restricted(mask, positions(k.shape[2], k) < lengths[..., None])
    if mask is not None:
        masked = tw.where(mask, capped, -math.inf) if mask.dtype.kind == "b" else capped + mask
    blind = (masked == -math.inf).all(-1, keepdims=True)
    weights = tw.where(blind, 0, tw.nn.softmax(tw.where(blind, 0, masked)))
    return cast(weights @ _for_each_query_head(v, q), q.dtype), cast(
        (raw, capped, masked, weights)[stage or 0], q.dtype
    )


@operator("Attention", wide=True, stored="past_key past_value", types="query key value query")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    filled: Tensor | None = None,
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
    q = heads_first(query, q_num_heads)
    k, v = after(past_key, heads_first(key, kv_num_heads)), after(past_value, heads_first(value, kv_num_heads))
    lengths = filled if filled is None else cast(filled, tw.int32).reshape(-1, 1, 1)
    offset = past_key.shape[2] if past_key is not None else 0 if lengths is None else lengths - q.shape[2]
    places, ahead = positions(q.shape[2], q) + offset, 0 if is_causal else right_window_size
    if ahead >= 0:
        limit = tw.maximum(places + min(ahead, 2**30) + 1, 0)
        lengths = limit if lengths is None else tw.minimum(lengths, limit)
    if mask is not None:
        mask = mask if mask.dtype.kind in "bf" else cast(mask, q.dtype)
        hidden = -math.inf if mask.dtype.kind == "f" else False
        mask = tw.pad(mask, {-1: (0, k.shape[2] - mask.shape[-1])}, constant_values=hidden) if mask.ndim else mask
    if left_window_size >= 0:
        mask = restricted(mask, positions(k.shape[2], k) >= places[..., None] - min(left_window_size, 2**30))
    y, *scores = attend(q, k, v, mask, lengths, scale, softcap, qk_matmul_output_mode if outputs > 3 else None)
    return heads_last(y) if query.ndim == 3 else y, k, v, *scores


@operator("ai.onnx.preview.FlexAttention", wide=True, folds=False)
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


@operator("RotaryEmbedding", frozen="cos sin", wide=True, stored="cos sin")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = heads_first(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = (widened(each if places is None else tw.take(each, places, 0))[:, None, :, :half] for each in (cos, sin))
    turned = heads[..., : 2 * half]
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else (turned[..., :half], turned[..., half:])
    turned = tw.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).reshape(turned.shape)
    y = cast(turned, x.dtype) if turned.shape == heads.shape else heads.at[..., : 2 * half].set(turned)
    return heads_last(y) if x.ndim == 3 else y
