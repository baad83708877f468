"""Each kernel that a backend need not have, written in the ones that it must have.

A decomposition stays on its operands' device, and uses no dtype but theirs, their parts' and the required ones. Only
Assert's reads data back. It may use a kernel that is decomposed in turn, so a backend gains from every kernel it adds.

They are written for their values: many work on bits, so each kernel here has a gradient rule of its own.

A few decompositions that common programs need, such as Transfer's, are in their family's file of `ops/` instead,
so that using them does not load this package.
"""

from tensorweft.decompositions import (  # noqa: F401 (importing a family registers it)
    activation,
    assertions,
    attention,
    convolution,
    creation,
    elementwise,
    factorization,
    fft,
    indexing,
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
from tensorweft.ops.counting import bincount  # noqa: F401 (it registers the decomposition of DenseBincount)
