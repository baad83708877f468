"""Importing this module registers the rules of the ops for sparse and ragged tensors."""

import tensorweft.sparse._coo.counting
import tensorweft.sparse._coo.elementwise
import tensorweft.sparse._coo.indexing
import tensorweft.sparse._coo.linalg
import tensorweft.sparse._coo.manipulation
import tensorweft.sparse._coo.reduction
import tensorweft.sparse._ragged.elementwise
import tensorweft.sparse._ragged.indexing
import tensorweft.sparse._ragged.reduction  # noqa: F401
