"""A batching rule for each kernel. The batch is the first axis, and no rule's count of kernels depends on its length.

A rule that declines, and a kernel that has none, go through the decomposition. That may lose gradients, so it is left
to kernels whose results are integers.
"""

from tensorweft.batching import (  # noqa: F401 (importing a family registers it)
    activation,
    assertions,
    attention,
    convolution,
    counting,
    creation,
    elementwise,
    factorization,
    fft,
    indexing,
    linalg,
    manipulation,
    normalization,
    pooling,
    random,
    reduction,
    scan,
    segments,
    signal,
    sorting,
    weights,
)
