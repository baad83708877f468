"""A batching rule for each kernel. The batch is the first axis, and no rule's count of kernels depends on its length.

A rule that declines, and a kernel that has none, go through the decomposition. That may lose gradients, so it is left
to kernels whose results are integers.
"""

from tensorweft.batching import (
    assertions,
    attention,
    convolution,
    counting,
    elementwise,
    factorization,
    indexing,
    linalg,
    manipulation,
    normalization,
    pooling,
    reduction,
    segments,
    signal,
    sorting,
    weights,
)

__all__ = [
    "assertions",
    "attention",
    "convolution",
    "counting",
    "elementwise",
    "factorization",
    "indexing",
    "linalg",
    "manipulation",
    "normalization",
    "pooling",
    "reduction",
    "segments",
    "signal",
    "sorting",
    "weights",
]
