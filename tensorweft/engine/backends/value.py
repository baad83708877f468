"""Values: the immutable contents of tensors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any, TypeAlias

from tensorweft.engine.backends.graph import Var
from tensorweft.engine.backends.memory import BorrowedStorage, CountedStorage, Ledger, Storage, StorageOwner
from tensorweft.engine.backends.protocol import Backend, InvalidArrayError
from tensorweft.engine.dtypes import DType, as_dtype
from tensorweft.engine.shapes import Shape

LinearForm: TypeAlias = tuple[dict[Hashable, int], int]
"""An integer written as a linear combination of unknowns: their coefficients, and a constant."""


class Value:
    """What a tensor holds at one moment.

    Only one tensor refers to each Value. Anything else that keeps the elements, such as a tape, takes an `alias`.
    So a storage can count its owners, and knows when it may be overwritten.
    """

    __slots__ = ("backend", "data", "dtype", "on_device", "shape")

    shape: Shape
    dtype: DType
    backend: Backend
    data: Any
    on_device: Backend | None
    """`backend` if its kernels can take `data` as it is, and else None. So one comparison selects the fast path."""

    def __init__(self, like: Value | Var) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.backend = like.backend  # type: ignore[assignment]  # as `var_backend`, without a call
        self.data = self.on_device = None

    def alias(self) -> Value:
        """Another Value with the same elements, which counts as another owner of their memory."""
        return self

    @property
    def readable(self) -> bool:
        """Whether `concrete` can give the elements now."""
        return True

    def linear_form(self) -> LinearForm | None:
        """For an integer that jit is tracing: how it depends on unknowns, if that is linear."""
        return None

    def trust(self) -> None:
        """Declare that it does not depend on bad data, so that threads which share it share no errors."""
        if self.on_device:
            self.on_device._trust(self.data)

    def concrete(self) -> Concrete:
        """The Value that holds the elements."""
        raise TypeError(f"a {type(self).__name__} value holds no data")


class Concrete(Value, StorageOwner):
    """A Value whose elements are in memory: in one of the backend's arrays, or else in a NumPy array.

    In the second case it is *host-resident*. That holds for a dtype that the backend lacks, and for the result of a
    fallback until one of the backend's kernels needs it.
    """

    __slots__ = ("_token", "storage")

    def __init__(
        self, shape: Shape, dtype: DType, backend: Backend, data: Any, storage: Storage, on_device: Backend | None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.backend = backend
        self.data = data
        self.on_device = on_device
        self.storage = storage
        self._token = storage._token

    @property
    def ledger(self) -> Ledger:
        return self.backend.ledger

    def alias(self) -> Concrete:
        return Concrete(self.shape, self.dtype, self.backend, self.data, self.storage, self.on_device)

    def concrete(self) -> Concrete:
        return self

    def upload(self) -> None:
        """Move host-resident elements to the device."""
        array = self.data
        if self.on_device is None:
            moved = wrap_device_array(self.backend, self.backend.upload_copy(array))  # views may still write to it
            self.storage, self._token = moved.storage, moved._token
            self.data, self.on_device = moved.data, moved.on_device


def wrap_device_array(
    backend: Backend, data: Any, sources: Sequence[Concrete] = (), borrowed: bool = False
) -> Concrete:
    """A Value for an array of any backend but cpu. If it lies in the memory of one of `sources`, they share storage."""
    try:
        shape, dtype = backend.describe(data)
        if type(dtype) is not DType or type(shape) is not tuple:
            shape, dtype = tuple(shape), as_dtype(dtype)
    except Exception as error:
        raise InvalidArrayError(data, backend) from error
    storage = backend.storage_of(data)
    if storage is None:
        if dtype not in backend.dtypes:
            raise InvalidArrayError(data, backend)
        for source in sources:
            if backend.shares_memory(data, source.data):
                storage = source.storage
                break
        else:
            nbytes = math.prod(shape) * dtype.itemsize
            storage = (BorrowedStorage if borrowed else CountedStorage)(nbytes, backend.ledger)
    elif borrowed:
        storage._extra_owners += 1  # never taken back, so that the memory is never overwritten
    return Concrete(shape, dtype, backend, data, storage, backend)


def wrap_device_arrays(backend: Backend, arrays: tuple[Any, ...], sources: list[Concrete]) -> tuple[Concrete, ...]:
    """`wrap_device_array` for each array, which may also share memory with an earlier one.

    It takes linear time, unless the backend defines `shares_memory` and so has to be asked about each pair.
    """
    if backend._knows_every_storage:
        return tuple(map(wrap_device_array, repeat(backend), arrays))
    if type(backend).shares_memory is Backend.shares_memory:
        known = {id(source.data): [source] for source in sources}
        made = []
        for array in arrays:
            made.append(value := wrap_device_array(backend, array, same := known.setdefault(id(array), [])))
            same[:] = [value]
        return tuple(made)
    earlier = list(sources)
    for array in arrays:
        earlier.append(wrap_device_array(backend, array, earlier))
    return tuple(earlier[len(sources) :])
