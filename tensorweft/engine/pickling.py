"""Pickles of tensors.

A pickle names this module and its functions, so none may move. Format 1 passes `restore` a 1, the dtype's name,
the shape, the device's name, and the elements' little-endian bytes in row-major order: None for a meta tensor.
It passes `restore_scalar` the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import LOADED, find_backend, split_name
from tensorweft.engine.backends.protocol import Device
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dtypes import as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.late import tw

_FORMAT = 1


def reduce(value: Value, is_scalar: bool) -> tuple[Any, ...]:
    data, device = None, value.backend.device
    if device != "meta":
        array = host.fetch(value.concrete())
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return restore_scalar if is_scalar else restore, (_FORMAT, value.dtype.name, value.shape, str(device), data)


def restore(version: int, *fields: Any) -> tw.Tensor:
    return tw.ops._shared.scalars.as_array(_restored(version, *fields))


def restore_scalar(version: int, *fields: Any) -> tw.Tensor:
    return _restored(version, *fields)._snapshot()


def _restored(version: int, *fields: Any) -> tw.Tensor:
    if version != _FORMAT:
        message = (
            f"this release reads format {_FORMAT}, but the tensor has format {brief(version)}. Upgrade tensorweft."
        )
        raise invalid(ValueError, message, "unpickle")
    name, shape, device, data = fields
    if data is None:
        return tw.empty(shape, name, device=device)
    stored = as_dtype(name)._stored
    array = np.frombuffer(data, stored.newbyteorder("<")).astype(stored).reshape(shape)
    return tw.Tensor(host.place(array, restore_device(device)._backend))


def restore_device(name: str) -> Device:
    """The same one where that can start, and else the current one. A worker that has chosen its GPU opens no other."""
    try:
        opened = [each for each in list(LOADED.values()) if each.name == split_name(name)[0] and not each.lost]
        return opened[0].device if opened and name not in LOADED else find_backend(name).device
    except (ImportError, RuntimeError, ValueError):
        return find_backend(None).device


Device._restore = restore_device
