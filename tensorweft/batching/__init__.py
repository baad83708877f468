"""The batching rule of each kernel, for vmap, with a module for each family.

The batch is always the first axis, and a rule runs the same number of kernels whatever the batch's size. If a kernel
has no rule, or its rule returns NotImplemented, vmap batches its decomposition instead. Decompositions may not be
differentiable, so only kernels with integer results rely on that.
"""

from tensorweft._submodules import import_submodules

import_submodules(__name__)
