"""Each optional kernel, written in the kernels that every backend must have. There is a module for each family.

A decomposition stays on its operands' device. It uses only their dtypes, those of their real parts, and the required
dtypes. Only Assert's reads data back. It may call another optional kernel, so a backend gains from each one it adds.

Many decompositions work on bits and cannot be differentiated, so each kernel here also has a gradient rule.

A few decompositions that common programs need, such as Transfer's, are in their family's file of `ops/` instead, so
that using them does not load this package.
"""

from tensorweft._submodules import import_submodules
from tensorweft.ops.counting import bincount  # noqa: F401 (it registers the decomposition of DenseBincount)

import_submodules(__name__)
