"""The arrays that webgpu kernels take and return."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.memory import Storage
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Index, Shape
from tensorweft.kernels.webgpu.runtime import layout as layouts
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, Strides

MOST_ELEMENTS = 2**31 - 1  # shaders count in 32 bits, and positions are int32

_cached_layout = functools.lru_cache(maxsize=1024)(Layout)  # plans are found by the identity of layouts


class Constant(Storage):
    """One value, which needs no buffer: its bytes go into the uniforms of each dispatch."""

    __slots__ = ("bits",)

    def __init__(self, bits: bytes = b"") -> None:
        self._token, self._extra_owners = object(), 0
        self.bits = bits.ljust(8, b"\0")


class GpuArray:
    __slots__ = ("context", "dtype", "layout", "shape", "storage")

    def __init__(self, context: KernelContext, storage: Any, layout: Layout) -> None:
        self.context = context
        self.storage = storage
        """A Lease if the layout's source is a buffer, and otherwise a Constant."""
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
        return GpuArray(self.context, self.storage, layout)

    def __getitem__(self, key: Any) -> GpuArray:
        """NumPy's basic indexing, with integers, slices, None and an ellipsis."""
        key, lengths = key if type(key) is tuple else (key,), iter(self.shape)
        index: list[Any] = []
        for each in key:
            if each is ...:
                index += map(range, itertools.islice(lengths, len(self.shape) + 1 - len(key) + key.count(None)))
            else:
                index.append(each if each is None else range(next(lengths))[each])
        return self.view(layouts.sliced(self.layout, (*index, *map(range, lengths))))

    def sliced(self, index: Index) -> GpuArray:
        """A view, for an index as the Slice kernel gets it: with an integer or a range for every axis."""
        return self.view(layouts.sliced(self.layout, index))

    def transpose(self, *axes: int) -> GpuArray:
        return self.view(layouts.transposed(self.layout, axes))

    def broadcast_to(self, shape: Shape) -> GpuArray:
        return self.view(layouts.broadcast(self.layout, shape))

    def as_strided(self, shape: Shape, strides: Strides, offset: int, dtype: DType | None = None) -> GpuArray:
        """Any view of the same storage. The strides and the offset count elements of `dtype`, by default our own."""
        return self.view(_cached_layout(dtype or self.dtype, shape, strides, offset, self.layout.source, False))

    def with_shape(self, shape: Shape) -> GpuArray:
        """A reshape that is known to need no copy."""
        layout = layouts.reshaped(self.layout, shape)
        assert layout
        return self.view(layout)

    def new_empty(self, *shape: int) -> GpuArray:
        """An uninitialized row-major array of the same dtype, on the same GPU."""
        return allocate(self.context, shape, self.dtype)


def allocate(context: KernelContext, shape: Shape, dtype: DType) -> GpuArray:
    """A row-major array, with whatever its buffer held before."""
    layout = layouts.dense(shape, dtype)
    if layout.size == 0:
        return GpuArray(context, Constant(), layouts.dense(shape, dtype, "constant"))  # a binding cannot be empty
    return GpuArray(context, context.allocate(_checked_bytes(context, layout)), layout)


def upload(context: KernelContext, array: NDArray[Any]) -> GpuArray:
    layout = layouts.dense(array.shape, dtypes.BY_STORED[array.dtype])
    if layout.size == 0:
        return allocate(context, layout.shape, layout.dtype)
    _checked_bytes(context, layout)
    return GpuArray(context, context.upload(np.ascontiguousarray(array).reshape(-1).view(np.uint8)), layout)


def constant(context: KernelContext, value: Any, dtype: DType) -> GpuArray:
    bits = b"" if type(value) is int and not value else host.cast(np.asarray(value), dtype).tobytes()
    return GpuArray(context, Constant(bits), layouts.dense((), dtype, "constant"))


def iota(context: KernelContext, shape: Shape, dtype: DType = dtypes.uint32) -> GpuArray:
    """The array 0, 1, 2..., which takes no memory.

    A kernel that needs positions loads them from one, so that they stay right when the launcher slices its operands.
    """
    return GpuArray(context, Constant(), layouts.dense(shape, dtype, "iota"))


def _checked_bytes(context: KernelContext, layout: Layout) -> int:
    nbytes = layout.size * layout.dtype.itemsize
    if nbytes > context.largest_buffer or layout.size > MOST_ELEMENTS:
        raise invalid(
            MemoryError,
            f"a tensor on this GPU has at most {context.largest_buffer:,} bytes and {MOST_ELEMENTS:,} elements, but "
            f"shape {layout.shape} of {layout.dtype} takes {nbytes:,} bytes. Work on it in parts.",
        )
    return nbytes
