"""Tensors as text. A large tensor is summarised, and only what is shown is read from its device."""

from __future__ import annotations

import itertools
import numbers
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.deferred_errors import IS_IN_REPR
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.op import op

if TYPE_CHECKING:
    from tensorweft.engine.tensor import Tensor


_OPTIONS: dict[str, Any] = {}


@op
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    suppress: bool | None = None,
) -> None:
    """Set how tensors print, with the meanings of NumPy's options. With no arguments, follow NumPy's settings again.

    A tensor of more than `threshold` elements shows, and reads back, only `edgeitems` at each end of an axis.

    >>> tw.set_printoptions(threshold=4, edgeitems=1)
    >>> print(tw.arange(10))
    [0 ... 9]
    >>> tw.set_printoptions()
    """
    options = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, numbers.Real if name == "threshold" else numbers.Integral):
            raise invalid(TypeError, f"{name} must be an integer, but got {brief(value)}. Convert it with int().")
        if not given[name] >= 0:
            raise invalid(ValueError, f"{name} must not be negative, but got {value}. Pass a count.")
    if suppress is not None:
        given["suppress"] = bool(suppress)
    if not given:
        _OPTIONS.clear()
    _OPTIONS.update(given)


def _options() -> dict[str, Any]:
    return {**np.get_printoptions(), **_OPTIONS}


def elements_text(tensor: Tensor, separator: str, prefix: str = "") -> str:
    options = _options()
    summarised = tensor.size > options["threshold"]
    value = tensor._current().concrete()
    if summarised and not host.on_host(value):
        array = _corners(tensor._detached(), options["edgeitems"])
    else:
        array = host.fetch(value)
    if tensor.dtype is dtypes.bfloat16:
        array = host.cast(array, dtypes.float32)
    with np.printoptions(**{**_OPTIONS, "threshold": 0 if summarised else sys.maxsize}):
        return np.array2string(array, separator=separator, prefix=prefix)


def _corners(tensor: Tensor, edge: int) -> NDArray[Any]:
    """The tensor with the middle of each long axis cut down to one element, where NumPy prints the dots."""
    ends = (slice(None, edge + 1), slice(-max(edge, 1), None))
    parts = [ends if length > 2 * edge else (slice(None),) for length in tensor.shape]
    array = np.empty([min(length, 2 * edge + 1) for length in tensor.shape], tensor.dtype._stored)
    for corner in itertools.product(*parts):
        array[corner] = host.fetch(tensor[corner]._current().concrete())
    return array


def describe(tensor: Tensor, with_shape: bool = False) -> str:
    details = f"dtype={tensor.dtype}, device='{tensor.device}'"
    has_data = tensor._readable() and not tensor._value.backend.lost
    if with_shape or not has_data or (tensor.size == 0 and tensor.ndim > 1) or tensor.size > _options()["threshold"]:
        details = f"shape={tensor.shape}, {details}"
    elements = call_with(IS_IN_REPR, True, elements_text, tensor, ", ", "Tensor(") if has_data else "..."
    return f"Tensor({elements}, {details})"


def as_html(tensor: Tensor) -> str:
    from html import escape

    heading = escape(f"shape={tensor.shape}, dtype={tensor.dtype}, device={tensor.device}")
    elements = f"<pre>{escape(elements_text(tensor, ', '))}</pre>" if tensor._readable() else ""
    return f"<div><strong>Tensor</strong> <code>{heading}</code>{elements}</div>"
