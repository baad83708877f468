"""Saving and loading pytrees of tensors. `save`, `load` and `load_async` are also at the top level.

`_saving` and `_loading` are the entry points. The formats are in `_safetensors` (with `_outline` for the structure and
`_shards` for folders), `_numpy` and `_torch` (with `_unpickling` and `_torch_objects`); the last two share `_archives`.
Bytes come from `_streams`, and in a browser from `_downloads`.
"""

from tensorweft.io._loading import download, load, load_async
from tensorweft.io._saving import save

__all__ = ["download", "load", "load_async", "save"]
