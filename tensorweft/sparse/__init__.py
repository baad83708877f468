"""Tensors that store only some of their elements. The ordinary functions take them."""

# These register the rules of the ops.
import tensorweft.sparse._coo.elementwise
import tensorweft.sparse._coo.indexing
import tensorweft.sparse._coo.linalg
import tensorweft.sparse._coo.manipulation
import tensorweft.sparse._coo.reduction
import tensorweft.sparse._ragged.elementwise
import tensorweft.sparse._ragged.indexing
import tensorweft.sparse._ragged.reduction  # noqa: F401
from tensorweft.sparse._capacity import capacity
from tensorweft.sparse._coo.creation import fill_empty_rows, ragged_range
from tensorweft.sparse._coo.tensor import IndexedSlices, SparseTensor
from tensorweft.sparse._ragged.tensor import RaggedTensor

__all__ = ["IndexedSlices", "RaggedTensor", "SparseTensor", "capacity", "fill_empty_rows", "ragged_range"]
