"""The fused operators that onnxruntime's optimizers write. Quantized ones are in `quantization` and `qlinear`."""

from typing import Any

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.attention import (
    append_to_cache,
    attend,
    merge_heads,
    restrict_mask,
    rotary_embedding,
    split_heads,
)
from tensorweft.onnx._operators.convolution import convolve
from tensorweft.onnx._operators.elementwise import activation as named_activation
from tensorweft.onnx._operators.indexing import tensor_scatter
from tensorweft.onnx._operators.linalg import gemm, matmul, scaled
from tensorweft.onnx._operators.normalization import layer_norm, rms_norm
from tensorweft.onnx._registry import Ints, operator, positions, scalar, takes_attributes_of, widened
from tensorweft.ops._shared.convert import cast


def _plus(x: Tensor, *others: Tensor | None) -> Tensor:
    return sum((each for each in others if each is not None), x)


operator("com.microsoft.Gelu com.microsoft.BiasGelu", upcast=True)(lambda x, bias=None: tw.nn.gelu(_plus(x, bias)))
operator("com.microsoft.FastGelu", upcast=True)(lambda x, bias=None: tw.nn.gelu(_plus(x, bias), approximate="tanh"))
operator("com.microsoft.QuickGelu", upcast=True)(lambda x, *, alpha=1.702: x * tw.sigmoid(alpha * x))


@operator("com.microsoft.SkipLayerNormalization", upcast=True, missing_outputs=(1, 2))
def skip_layer_norm(
    x: Tensor, skip: Tensor, scale: Tensor, shift: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    return layer_norm(total := _plus(x, skip, bias), scale, shift, epsilon=epsilon)[0], None, None, total


@operator("com.microsoft.SkipSimplifiedLayerNormalization", upcast=True, missing_outputs=(1, 2))
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Any = None, *, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    return rms_norm(total := _plus(x, skip, bias), scale, epsilon=epsilon), None, None, total


@operator(
    "com.microsoft.EmbedLayerNormalization",
    upcast=True,
    keep_dtype="word_embedding position_embedding segment_embedding",
)
def embed_layer_norm(
    ids: Tensor,
    segments: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    total = widened(tw.nn.embedding(ids, word_embedding))
    table = position_embedding
    total = total + (table[: ids.shape[1]] if position_ids is None else tw.nn.embedding(position_ids, table))
    total = total if segments is None else total + tw.nn.embedding(segments, segment_embedding)
    lengths = cast((tw.zeros_like(ids) if mask is None else mask).sum(1), tw.int32)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], lengths, total


@operator("com.microsoft.FusedMatMul", upcast=True, keep_dtype="b")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = tw.moveaxis(a, 0, -2) if transBatchA else a, tw.moveaxis(b, 0, -2) if transBatchB else b
    return scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b), alpha)


@takes_attributes_of("Gemm")
@operator("com.microsoft.FusedGemm", upcast=True, keep_dtype="b")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    *,
    activation: str,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    **attributes: Any,
) -> Tensor:
    return named_activation(activation, activation_alpha, activation_beta)(gemm(a, b, c, **attributes))


@takes_attributes_of("Conv")
@operator("com.microsoft.FusedConv", upcast=True)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Any = None,
    z: Any = None,
    *,
    activation: str,
    activation_params: Any = (),
    **attributes: Any,
) -> Tensor:
    return named_activation(activation, *activation_params)(_plus(convolve(x, w, bias, **attributes), z))


@operator("com.microsoft.RotaryEmbedding", frozen="cos sin", upcast=True, keep_dtype="cos sin")
def rotary(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    if position_ids.size == 1:
        position_ids = position_ids.reshape(1, 1) + positions(x.shape[-2], x)
    options = {"interleaved": interleaved, "num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cos, sin, position_ids, **options)


@operator("com.microsoft.MultiHeadAttention", upcast=True, keep_dtype="past_key past_value", missing_outputs=(3,))
def multi_head_attention(
    q: Tensor,
    k: Any = None,
    v: Any = None,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, ...]:
    if v is None:  # packed as (batch, length, heads, 3 or 2, width)
        q, k, v = [q] * (k is not None) + [
            x.reshape(*x.shape[:2], -1) for x in tw.unstack(q if k is None else k, axis=3)
        ]
    if bias is not None:
        biases = tw.split(bias, [q.shape[2], 2 * q.shape[2]])
        q, k, v = (x + each if x.ndim == 3 else x for x, each in zip((q, k, v), biases, strict=True))
    q, k, v = (split_heads(x, num_heads) for x in (q, k, v))
    k, v = append_to_cache(past_key, k), append_to_cache(past_value, v)
    if padding is not None:
        if padding.ndim == 1:  # where each row's keys end, and perhaps after those where they start
            limits, keys = padding.reshape(-1, len(q), 1), positions(k.shape[2], k)
            if len(limits) > 2:
                raise invalid(NotImplementedError, "masks of packed rows are not supported. Export with a 2-D mask.")
            padding = (keys < limits[0]) & (keys >= (limits[1] if len(limits) > 1 else 0))
        padding = padding.reshape(len(padding), 1, -1, padding.shape[-1])
        mask = _plus(tw.where(padding > 0, 0.0, mask_filter_value), mask)
    lengths = positions(q.shape[2], q) + (k.shape[2] - q.shape[2] + 1) if unidirectional else None
    return merge_heads(attend(q, k, v, mask, lengths, scale or None)[0]), k, v


@takes_attributes_of("com.microsoft.MultiHeadAttention")
@operator("com.microsoft.Attention", upcast=True, keep_dtype="weights past")
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Any = None,
    padding: Any = None,
    past: Any = None,
    mask: Any = None,
    *,
    qkv_hidden_sizes: Ints | None = None,
    outputs: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    q, k, v = tw.split_sizes(_plus(matmul(x, weights), bias), qkv_hidden_sizes or [weights.shape[1] // 3] * 3, 2)
    y, *present = multi_head_attention(q, k, v, None, padding, mask, *(() if past is None else past), **attributes)
    return (y, tw.stack(present)) if outputs > 1 else (y,)


@operator("com.microsoft.GroupQueryAttention", static="total", frozen="cos sin", missing_outputs=(3,))
def group_query_attention(
    q: Tensor,
    k: Any,
    v: Any,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total: Any,
    cos: Any = None,
    sin: Any = None,
    given_position_ids: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Tensor, ...]:
    """The cache is grown to `total` positions if it has fewer. `seqlens_k` has each sequence's last position."""
    if k is None:
        q, k, v = tw.split(split_heads(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    total, filled = scalar(total), seqlens_k.reshape(-1, 1) + 1
    starts = tw.maximum(filled - q.shape[2], 0)
    position_ids = starts + positions(q.shape[2], q)
    if do_rotary:
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        ids = position_ids if given_position_ids is None else given_position_ids
        q, k = (rotary(x, ids, cos, sin, **options) for x in (q, k))
    k, v = (
        x if past is None else tensor_scatter(tw.pad(past, {2: (0, max(total - past.shape[2], 0))}), x, starts)
        for past, x in [(past_key, k), (past_value, v)]
    )
    if mask is not None:
        mask = tw.pad(mask, {3: (0, k.shape[2] - mask.shape[3])})
    if local_window_size >= 0:
        mask = restrict_mask(mask, positions(k.shape[2], k) > position_ids[:, None, :, None] - local_window_size)
    lengths = tw.minimum(position_ids + 1, filled)[:, None]
    return merge_heads(attend(q, k, v, mask, lengths, scale or None, softcap)[0]), k, v
