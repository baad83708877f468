"""Tensors as text. A large tensor is summarised, and only what is shown is read from its device."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes, host

if TYPE_CHECKING:
    from tensorweft.engine.tensor import Tensor


def elements_text(tensor: Tensor, separator: str, prefix: str = "") -> str:
    options = np.get_printoptions()
    summarised = tensor.size > options["threshold"]
    value = tensor._current().concrete()
    if summarised and not host.on_host(value):
        array = _corners(tensor._detached(), options["edgeitems"])
    else:
        array = host.fetch(value)
    if tensor.dtype is dtypes.bfloat16:
        array = host.cast(array, dtypes.float32)
    return np.array2string(array, separator=separator, prefix=prefix, threshold=0 if summarised else None)


def _corners(tensor: Tensor, edge: int) -> NDArray[Any]:
    """The tensor with the middle of each long axis cut down to one element, where NumPy prints the dots."""
    ends = (slice(None, edge + 1), slice(-max(edge, 1), None))
    parts = [ends if length > 2 * edge else (slice(None),) for length in tensor.shape]
    array = np.empty([min(length, 2 * edge + 1) for length in tensor.shape], tensor.dtype._stored)
    for corner in itertools.product(*parts):
        array[corner] = host.fetch(tensor[corner]._current().concrete())
    return array


def describe(tensor: Tensor) -> str:
    details = f"dtype={tensor.dtype}, device='{tensor.device}'"
    has_data = tensor.device != "meta"
    if not has_data or (tensor.size == 0 and tensor.ndim > 1) or tensor.size > np.get_printoptions()["threshold"]:
        details = f"shape={tensor.shape}, {details}"
    return f"Tensor({elements_text(tensor, ', ', 'Tensor(') if has_data else '...'}, {details})"
