"""Tensors that store only some of their elements. The ordinary functions accept them.

`_coo/` and `_ragged/` hold the classes and the ops' rules for them, `_base` what the classes share, and `_dispatch` the
way from an op to its rule. `_checks` validates constructors' arguments, and `_capacity` sizes results under `jit`.
"""

from tensorweft.sparse import _rules  # noqa: F401
from tensorweft.sparse._capacity import capacity
from tensorweft.sparse._coo.creation import fill_empty_rows, ragged_range
from tensorweft.sparse._coo.tensor import IndexedSlices, SparseTensor
from tensorweft.sparse._ragged.tensor import RaggedTensor

__all__ = ["IndexedSlices", "RaggedTensor", "SparseTensor", "capacity", "fill_empty_rows", "ragged_range"]
