"""Creating layers' parameters, and validating their constructors' options."""

import contextlib
import numbers
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops.creation.basic import full
from tensorweft.ops.random.samplers import normal, uniform

_SHAPES_ONLY = ContextVar("tensorweft_shapes_only", default=False)


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    """Layers made in this block get `meta` parameters, which take no memory or time, for `load_state_dict` to fill.

    Buffers, and the tensors that your own code makes, are as usual.

    >>> with tw.nn.shapes_only():
    ...     model = tw.nn.Linear(2, 1, bias=False)
    >>> model.weight.device
    Device('meta')
    >>> _ = model.load_state_dict({"weight": tw.ones((1, 2), "float16")}, assign=True)
    >>> model(tw.array([1.0, 2.0])).tolist(), model.weight.dtype.name
    ([3.0], 'float16')
    """
    token = _SHAPES_ONLY.set(True)
    try:
        yield
    finally:
        _SHAPES_ONLY.reset(token)


@contextlib.contextmanager
def initializing(layer: object, device: DeviceLike | None, dtype: DTypeLike | None) -> Iterator["ParameterFactory"]:
    """The block of a layer's constructor: errors in it get the layer's name, and it yields a parameter factory."""
    with prefixing_errors(type(layer).__name__):
        check.kind(wanted := as_dtype(float if dtype is None else dtype), "f", "floating", "dtype")
        yield ParameterFactory("meta" if _SHAPES_ONLY.get() else device, wanted)


class ParameterFactory:
    def __init__(self, device: DeviceLike | None, dtype: DType) -> None:
        self._device, self._dtype = device, dtype

    def full(self, shape: tuple[int, ...], value: float) -> Tensor:
        return full(shape, value, self._dtype, device=self._device)

    def uniform(self, shape: tuple[int, ...], fan: float) -> Tensor:
        """Uniform within ``±1 / sqrt(fan)``."""
        if self._device == "meta" or not fan:
            return self.full(shape, 0)
        return uniform(shape, -(fan**-0.5), fan**-0.5, self._dtype, device=self._device)

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        return self.full(shape, 0) if self._device == "meta" else normal(shape, 0, 1, self._dtype, device=self._device)


def checked_probability(value: Any, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise invalid(ValueError, f"{name} must be from 0 to 1, but got {brief(value)}. Give the share to drop.")
    return float(value)


def checked_divisor(value: Any, name: str, **multiples: int) -> int:
    if (number := check.whole_number(value, name)) < 1 or any(each % number for each in multiples.values()):
        given = " and ".join(f"{key} ({each})" for key, each in multiples.items())
        raise invalid(ValueError, f"{name} ({number}) must be positive and divide {given}. Choose one that does.")
    return number
