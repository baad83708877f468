"""The public functions, a module for each family. They validate and promote, and know no backend."""

from tensorweft.ops import creation, indexing, views

__all__ = ["creation", "indexing", "views"]  # what Tensor's methods use beyond the public functions
