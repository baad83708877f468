"""Tensors as text. A large tensor is summarised, and only the elements that are shown are read from its device."""

from __future__ import annotations

import itertools
import math
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.deferred_errors import IS_IN_REPR
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.op import op

Slicer = Callable[[tuple[slice, ...]], Value]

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


def elements_text(value: Concrete, sliced: Slicer, separator: str, prefix: str) -> str:
    """The elements as NumPy prints them. `sliced` cuts a block out of `value` on its device."""
    options = _options()
    summarised = math.prod(value.shape) > options["threshold"]
    if summarised and not host.on_host(value):
        array = _corners(value, sliced, options["edgeitems"])
    else:
        array = host.fetch(value)
    if value.dtype is dtypes.bfloat16:
        array = host.cast(array, dtypes.float32)
    with np.printoptions(**{**_OPTIONS, "threshold": 0 if summarised else sys.maxsize}):
        return np.array2string(array, separator=separator, prefix=prefix)


def _corners(value: Concrete, sliced: Slicer, edge: int) -> NDArray[Any]:
    """The elements, with the middle of each long axis cut down to the one in whose place NumPy prints the dots."""
    ends = (slice(None, edge + 1), slice(-max(edge, 1), None))
    parts = [ends if length > 2 * edge else (slice(None),) for length in value.shape]
    array = np.empty([min(length, 2 * edge + 1) for length in value.shape], value.dtype._stored)
    for corner in itertools.product(*parts):
        array[corner] = host.fetch(sliced(corner).concrete())
    return array


def describe(value: Value, text: Callable[[str, str], str] | None, with_shape: bool) -> str:
    """A tensor's repr. ``text(separator, prefix)`` gives its elements, and is None if they cannot be read."""
    details, size = f"dtype={value.dtype}, device='{value.backend.device}'", math.prod(value.shape)
    if with_shape or not text or (size == 0 and len(value.shape) > 1) or size > _options()["threshold"]:
        details = f"shape={value.shape}, {details}"
    elements = call_with(IS_IN_REPR, True, text, ", ", "Tensor(") if text else "..."
    return f"Tensor({elements}, {details})"


def as_html(value: Value, elements: str | None) -> str:
    from html import escape

    heading = escape(f"shape={value.shape}, dtype={value.dtype}, device={value.backend.device}")
    body = "" if elements is None else f"<pre>{escape(elements)}</pre>"
    return f"<div><strong>Tensor</strong> <code>{heading}</code>{body}</div>"
