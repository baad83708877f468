"""The public functions, a module or a folder for each family. They validate and promote, and know no backend.

A family has the same name here as in `gradients/`, `batching/`, `decompositions/`, `kernels/` and `tests/ops/`.
Families import each other's files, so a folder's `__init__.py` re-exports nothing: that would form a cycle.
"""

# Tensor's methods reach these modules as attributes of `tw.ops`, so they are loaded here.
import tensorweft.ops._shared.check
import tensorweft.ops._shared.convert
import tensorweft.ops._shared.scalars
import tensorweft.ops._shared.views
import tensorweft.ops.creation.basic
import tensorweft.ops.dtypes
import tensorweft.ops.indexing.at
import tensorweft.ops.indexing.flat
import tensorweft.ops.indexing.gathering
import tensorweft.ops.indexing.subscript
import tensorweft.ops.interchange.array_api
import tensorweft.ops.manipulation.burn_methods
import tensorweft.ops.manipulation.reshaping  # noqa: F401
