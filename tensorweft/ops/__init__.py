"""The public functions, a module for each family. They validate and promote, and know no backend."""

from tensorweft.ops import check, creation, dims, flat, gathering, indexing, interchange, manipulation, updates, views

__all__ = [
    "check",
    "creation",
    "dims",
    "flat",
    "gathering",
    "indexing",
    "interchange",
    "manipulation",
    "updates",
    "views",
]  # what Tensor's methods use beyond the public functions
