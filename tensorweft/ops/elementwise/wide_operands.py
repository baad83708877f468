"""``x += array`` for a float64 NumPy array, on a device that has no float64.

The result has the dtype of `x`, so there is no need to leave the device. Rounding the array first would not do:
``x -= timestamps`` would lose all that float32 cannot hold of them. So it is applied in two float32 parts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backends.host import quietly
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import HostData, HostTracer, classify
from tensorweft.ops._shared.host_operands import on_host

_LIMITS = np.finfo(np.float32)


def _clipped(numbers: NDArray[Any]) -> NDArray[Any]:
    """`numbers` as float32, clipped so that finite ones stay finite."""
    return np.where(np.isfinite(numbers), np.clip(numbers, _LIMITS.min, _LIMITS.max), numbers).astype(np.float32)


def _terms(numbers: NDArray[Any], neutral: float) -> NDArray[Any]:
    """Two float32 arrays whose sum is `numbers`, to 48 bits. `neutral` is the signed zero that changes no result."""
    first = _clipped(numbers)
    rest = numbers - first
    return np.stack([first, _clipped(np.where((rest == 0) | np.isnan(rest), neutral, rest))])


def _factors(numbers: NDArray[Any]) -> NDArray[Any]:
    """Two float32 arrays whose product is `numbers`. The second is 1 unless they are out of float32's range."""
    sizes = np.abs(numbers)
    is_special = (sizes == 0) | ~np.isfinite(sizes)
    first = np.where(is_special, sizes, np.clip(sizes, _LIMITS.tiny, 1 / _LIMITS.tiny))
    rest = np.where(is_special, 1, np.clip(sizes / first, _LIMITS.tiny, 1 / _LIMITS.tiny))
    return np.stack([np.copysign(first, numbers), rest]).astype(np.float32)


_SPLITS = {
    names.Add: lambda numbers: _terms(numbers, -0.0),
    names.Subtract: lambda numbers: _terms(numbers, 0.0),
    names.Multiply: _factors,
    names.Divide: _factors,
}


def float32_parts(name: str, x: Any, other: Any) -> list[Any] | None:
    """Split the float64 array `other` into two float32 operands, to apply to `x` one after the other.

    It returns None if `other` is not such an array, or if the device or the kernel `name` needs no split.
    """
    if type(x) is not Tensor or name not in _SPLITS or not isinstance(other, np.ndarray | HostTracer):
        return None
    if x.dtype.kind not in "fc" or x.dtype not in (known := x._value.backend.dtypes) or dtypes.float64 in known:
        return None
    source = other._like if isinstance(other, HostTracer) else classify(other, "b")
    assert isinstance(source, HostData)
    if source.dtype is not dtypes.float64 or source.is_numpy_scalar or not isinstance(source.data, np.ndarray):
        return None
    parts = on_host(lambda numbers: quietly().run(_SPLITS[name], np.asarray(numbers)), other)
    return [on_host(lambda both: both[0, ...], parts), on_host(lambda both: both[1, ...], parts)]
