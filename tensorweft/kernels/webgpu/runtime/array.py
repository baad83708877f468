"""The arrays that webgpu kernels take and return."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.value import Storage
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Index, Shape
from tensorweft.kernels.webgpu.runtime import layout as layouts
from tensorweft.kernels.webgpu.runtime.context import Device
from tensorweft.kernels.webgpu.runtime.layout import Layout

MOST_ELEMENTS = 2**31 - 1  # shaders count in 32 bits, and positions are int32


class Constant(Storage):
    """One value, which needs no buffer: its bytes go into the uniforms of each dispatch."""

    __slots__ = ("bits",)

    def __init__(self, bits: bytes = b"") -> None:
        self._token, self._extra_owners = object(), 0
        self.bits = bits.ljust(8, b"\0")


class GpuArray:
    __slots__ = ("device", "dtype", "layout", "shape", "storage")

    def __init__(self, device: Device, storage: Any, layout: Layout) -> None:
        self.device = device
        self.storage = storage
        """A Lease if the layout's source is a buffer, else a Constant."""
        self.layout = layout
        self.shape = layout.shape
        self.dtype = layout.dtype

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def view(self, layout: Layout) -> GpuArray:
        return GpuArray(self.device, self.storage, layout)

    def __getitem__(self, index: Index) -> GpuArray:
        return self.view(layouts.sliced(self.layout, index))

    def with_shape(self, shape: Shape) -> GpuArray:
        """A reshape that is known to need no copy."""
        layout = layouts.reshaped(self.layout, shape)
        assert layout
        return self.view(layout)


def allocate(device: Device, shape: Shape, dtype: DType) -> GpuArray:
    """A row-major array, with whatever its buffer held before."""
    layout = layouts.dense(shape, dtype)
    if layout.size == 0:
        return GpuArray(device, Constant(), layouts.dense(shape, dtype, "constant"))  # a binding cannot be empty
    return GpuArray(device, device.allocate(_checked_bytes(device, layout)), layout)


def upload(device: Device, array: NDArray[Any]) -> GpuArray:
    layout = layouts.dense(array.shape, dtypes.BY_STORED[array.dtype])
    if layout.size == 0:
        return allocate(device, layout.shape, layout.dtype)
    _checked_bytes(device, layout)
    return GpuArray(device, device.upload(np.ascontiguousarray(array).reshape(-1).view(np.uint8)), layout)


def constant(device: Device, value: Any, dtype: DType) -> GpuArray:
    bits = b"" if type(value) is int and not value else host.cast(np.asarray(value), dtype).tobytes()
    return GpuArray(device, Constant(bits), layouts.dense((), dtype, "constant"))


def counter(device: Device, shape: Shape, dtype: DType = dtypes.uint32) -> GpuArray:
    """0, 1, 2 and so on, in no memory. A kernel that needs positions loads them from this, so they survive slicing."""
    return GpuArray(device, Constant(), layouts.dense(shape, dtype, "counter"))


def _checked_bytes(device: Device, layout: Layout) -> int:
    nbytes = layout.size * layout.dtype.itemsize
    if nbytes > device.pool.largest or layout.size > MOST_ELEMENTS:
        raise invalid(
            MemoryError,
            f"a tensor on this GPU has at most {device.pool.largest:,} bytes and {MOST_ELEMENTS:,} elements, but "
            f"shape {layout.shape} of {layout.dtype} takes {nbytes:,} bytes. Work on it in parts.",
        )
    return nbytes
