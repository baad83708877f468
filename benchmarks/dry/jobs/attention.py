"""Attention: prefill, decoding and the gradient."""

from functools import partial
from typing import Any

import tensorweft as tw
from benchmarks.dry.jobs import Job, gradient, ones

attend = tw.nn.scaled_dot_product_attention
causal = partial(attend, is_causal=True)


def heads(size: int, dtype: str = "float32") -> list[tw.Tensor]:
    return [ones(1, 16, 2048, size, dtype=dtype) for _ in "qkv"]


def masked(size: int, dtype: str) -> tuple[Any, ...]:
    """The gradient with all that takes registers: a mask, lengths and grouped heads."""
    q, k, v = heads(size, dtype)
    return gradient(partial(causal, attn_mask=ones(2048, 2048) > 0, enable_gqa=True), q, k[:, :4], v[:, :4])


def from_cache(queries: int, size: int, dtype: str) -> tuple[Any, ...]:
    """32 heads of queries, and 8 of a cache that lies token by token."""
    cache = [ones(4096, 8, size, dtype=dtype).swapaxes(0, 1) for _ in "kv"]
    return partial(attend, enable_gqa=True, key_lengths=ones(queries, dtype="int32")), ones(32, queries, size), *cache


JOBS = {
    "attention": Job(lambda: (causal, *heads(64)), dispatches=2, workgroups=512),
    "attention 128": Job(lambda: (causal, *heads(128)), dispatches=2, workgroups=512),
    "attention 256 float16": Job(lambda: (causal, *heads(256, "float16")), dispatches=2, workgroups=512),
    "attention decode": Job(lambda: (attend, ones(1, 16, 1, 128), *heads(128)[1:]), dispatches=2, workgroups=512),
    "attention decode, float16 cache": Job(partial(from_cache, 1, 128, "float16"), dispatches=2, workgroups=512),
    "attention prefill, bfloat16 cache": Job(partial(from_cache, 64, 64, "bfloat16"), dispatches=2, workgroups=128),
    "attention gradient": Job(lambda: gradient(causal, *heads(64)), dispatches=6, workgroups=512),
    "attention gradient 128, masked": Job(partial(masked, 128, "float32"), dispatches=8, workgroups=512),
    "attention gradient 256 float16, masked": Job(partial(masked, 256, "float16"), dispatches=10, workgroups=512),
}
