"""Checks of the values of arguments, such as a probability, which may be numbers, NumPy arrays or tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import HostData, classify, convert_to_tensor, host_array
from tensorweft.ops.assertions import forbid

_WITHIN_INT32 = {
    dtypes.float16: (-65504.0, 65504.0),
    dtypes.bfloat16: (-(2.0**31), 2.0**31 - 2**23),
    dtypes.float32: (-(2.0**31), 2.0**31 - 2**7),
    dtypes.float64: (-(2.0**31), math.nextafter(2.0**31, 0)),
}
"""For each float dtype, its least and greatest values that int32 can hold."""


def refuse(
    given: Any, name: str, is_bad: Callable[[Any], Any], rule: str, remedy: str, beside: Tensor | None = None
) -> None:
    """Raise a ValueError if `is_bad` is true of any element of `given`.

    `is_bad` may use only operators, since it gets a number, an array or a tensor. A tensor is checked on its device, so
    the error may come at the next read. Under jit a Python number is checked on the device of `beside`.
    """
    source = classify(given, name)
    if isinstance(source, HostData):
        if np.any(is_bad(given if type(given) in (int, float) else host_array(source, name, dtypes.float64))):
            raise invalid(ValueError, f"{name} {rule}, but got {brief(given)}. {remedy}")
    else:
        x = convert_to_tensor(source, name, backend=None if beside is None else beside._value.backend)
        forbid(is_bad(x), ValueError, f"{name} {rule}, but got {{value}}. {remedy}", x)


def is_negative(x: Any) -> Any:
    return x < 0


def is_no_probability(x: Any) -> Any:
    return (x < 0) | (x > 1) | (x != x)


def check_fits_default_int(x: Tensor, spec: Any, wanted: DType) -> None:
    """Check that floats cast with ``dtype=int`` fit in int32. NumPy would give them 64 bits."""
    if spec is int and x.dtype.kind == "f" and wanted is dtypes.int32:
        low, high = _WITHIN_INT32[x.dtype]
        message = "the elements must fit in int32, but one is {value}. Use 'int64', and replace NaN with nan_to_num."
        forbid(x.clip(low, high) != x, OverflowError, message, x)  # true of NaN too
