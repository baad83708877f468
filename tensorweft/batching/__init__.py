"""The batching rule of each kernel, for vmap, with a module for each family.

The batch is always the first axis, and a rule runs the same number of kernels whatever the batch's size. If a kernel
has no rule, or its rule returns NotImplemented, vmap batches its decomposition instead. Decompositions may not be
differentiable, so only kernels with integer results rely on that.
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
