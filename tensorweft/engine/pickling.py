"""Pickles of tensors.

A pickle names `restore` and its module, so neither may ever move. Format 1 passes it the number 1, the dtype's name,
the shape, the backend's name, and the elements' little-endian bytes in row-major order: None for a meta tensor.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorweft.engine import host
from tensorweft.engine.devices import find_backend
from tensorweft.engine.dtypes import as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.late import tw

if TYPE_CHECKING:
    from tensorweft.engine.tensor import Tensor

_FORMAT = 1


def reduce(x: Tensor) -> tuple[Any, ...]:
    data = None
    if x.device != "meta":
        array = host.fetch(x._current().concrete())
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return restore, (_FORMAT, x.dtype.name, x.shape, str(x.device), data)


def restore(version: int, *fields: Any) -> Tensor:
    """A tensor goes back to its backend where that can start, and else to the current one."""
    if version != _FORMAT:
        message = (
            f"this release reads format {_FORMAT}, but the tensor has format {brief(version)}. Upgrade tensorweft."
        )
        raise invalid(ValueError, message, "unpickle")
    name, shape, device, data = fields
    if data is None:
        return tw.empty(shape, name, device=device)
    try:
        backend = find_backend(device)
    except (ImportError, RuntimeError, ValueError):
        backend = find_backend(None)
    stored = as_dtype(name)._stored
    array = np.frombuffer(data, stored.newbyteorder("<")).astype(stored).reshape(shape)
    return tw.Tensor(host.place(array, backend))
