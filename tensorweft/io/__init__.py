"""Trees of tensors in files. `save`, `load` and `load_async` are also at the top level."""

from tensorweft.io._loading import download, load, load_async
from tensorweft.io._saving import save

__all__ = ["download", "load", "load_async", "save"]
