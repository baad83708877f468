"""Operands for the kit's cases: NumPy arrays in each dtype's storage format, from a fixed seed."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.shapes import Shape

Array: TypeAlias = NDArray[Any]

_SPECIAL = [math.inf, -math.inf, math.nan]
_ORDINARY = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1.5, 2.5, -2.5, 0.1, -0.001, 0.999, 1.001, -7.25, 10, 1000]
_EXTREME = [88.5, -87, 89.2, -104, 709.5, -745, 2**23 + 1, 1e10, -1e30, 1e-20]
_PARTS = [0.0, -0.0, 1, -1, 0.5, -2.5, 0.001]
_WHOLE = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 100, -1, -2, -7, 2**24 + 1, 2**31, 2**32, 2**32 + 5, -(2**32)]


def dtype_of(array: Array) -> DType:
    return dtypes.BY_STORED[array.dtype]


def widened(array: Array) -> Array:
    """Floats as float64, and complex numbers as complex128."""
    wide = {"f": dtypes.float64, "c": dtypes.complex128}.get(dtype_of(array).kind)
    return host.cast(array, wide) if wide else array


def float_limits(dtype: DType) -> tuple[float, float, float]:
    """The epsilon, the smallest normal number and the largest number of a float dtype, or of a complex one's parts."""
    if dtype is dtypes.bfloat16:
        return 2.0**-7, 2.0**-126, 255 * 2.0**120
    info = np.finfo(real_dtype(dtype)._stored)
    return float(info.eps), float(info.tiny), float(info.max)


class Data:
    """Makes arrays of one dtype. None holds a subnormal number, since a GPU may flush those to zero."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.kind = dtype.kind
        self.rng = np.random.default_rng(0)

    def of(self, values: Any) -> Array:
        array = np.asarray(values)
        if self.kind == "f":
            array = np.where(np.abs(array) < float_limits(self.dtype)[1], np.copysign(0.0, array), array)
        return host.cast(array, self.dtype)

    def edges(self, *, finite: bool = False) -> Array:
        """The edge values, on which kernels tend to go wrong."""
        if self.kind == "b":
            return np.array([False, True])
        if self.kind in "iu":
            info = np.iinfo(self.dtype._stored)
            whole = dict.fromkeys([*_WHOLE, info.min, info.min + 1, info.max // 3, info.max - 1, info.max])
            return np.array([each for each in whole if info.min <= each <= info.max], self.dtype._stored)
        special = [] if finite else _SPECIAL
        if self.kind == "c":
            return self.of([complex(real, imag) for real in _PARTS + special for imag in _PARTS + special])
        _, least, greatest = float_limits(self.dtype)
        extreme = [each for each in _EXTREME if least < abs(each) < greatest]
        return self.of([*_ORDINARY, *extreme, least, -least, greatest, -greatest, *special])

    def random(self, *shape: int) -> Array:
        """Normal floats, or integers from the dtype's whole range."""
        if self.kind in "iu":
            info = np.iinfo(self.dtype._stored)
            return np.asarray(self.rng.integers(info.min, info.max, shape, self.dtype._stored, endpoint=True))
        values = self._normal(shape)
        return self.of(values > 0 if self.kind == "b" else values)

    def spread(self, size: int) -> Array:
        """Numbers of many magnitudes, most of them near 1."""
        if self.kind in "iu":
            shifted: Array = self.random(size) >> self.of(self.rng.integers(0, 8 * self.dtype.itemsize, size))
            return shifted
        if self.kind == "f":
            return self.of(self._normal((size,)) * 2.0 ** np.clip(self.rng.laplace(0, 4, size), -12, 12))
        return self.random(size)

    def ties(self, *shape: int) -> Array:
        """A few small whole numbers, each many times."""
        values = self.rng.integers(-2, 3, shape) if self.kind in "ifc" else self.rng.integers(0, 3, shape)
        return self.of(values + 1j * self.rng.integers(-1, 2, shape) if self.kind == "c" else values)

    def picks(self, *shape: int) -> Array:
        """Edge values in any order, with repeats. Complex ones are finite, since NaN leaves them no order."""
        return np.asarray(self.rng.choice(self.edges(finite=self.kind == "c"), shape))

    def with_non_finite(self, x: Array) -> Array:
        """The matrix `x` with NaNs of both signs and infinities in its first 5 rows, if it is of floats."""
        if self.kind != "f":
            return x
        x = widened(x).copy()
        x[0, 0], x[1, -1], x[2, 2], x[3, 1:3] = math.nan, -math.nan, math.inf, (math.inf, -math.inf)
        x[4, 1:4] = -math.inf, math.nan, math.nan
        return self.of(x)

    def _normal(self, shape: Shape) -> Array:
        values = self.rng.standard_normal(shape)
        return np.asarray(values + 1j * self.rng.standard_normal(shape) if self.kind == "c" else values)
