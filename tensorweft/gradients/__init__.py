"""A gradient rule for each kernel, written in ops so that it can be differentiated again.

A thunk keeps alive whatever it mentions. So a rule takes the shapes it needs out of its inputs beforehand.
"""

from tensorweft.gradients import (  # noqa: F401 (importing a family registers it)
    activation,
    assertions,
    attention,
    convolution,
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
