"""Values in NumPy arrays, copies between the host and a device, and wrapping a backend's arrays in Values.

All the cpu backend's Values are in NumPy arrays, and so are the host-resident Values of other backends.
"""

import bisect
import contextvars
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorweft.engine import bfloat16, dtypes
from tensorweft.engine.backends.memory import CountedStorage, Storage
from tensorweft.engine.backends.protocol import Backend, InvalidArrayError, Spec
from tensorweft.engine.backends.value import Concrete, wrap_device_array, wrap_device_arrays
from tensorweft.engine.dtypes import BY_STORED, DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.registry import Kernel
from tensorweft.engine.shapes import Shape

# GPUs do not report overflow or 0/0, so NumPy must not either. NumPy keeps its error state in a context variable,
# and running in a copy of this context costs a tenth of entering np.errstate.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quietly = _QUIET.copy

_NUMPY_TYPES = (ndarray, np.generic)
_TOO_LARGE = (
    "Maximum allowed",
    "is too big",
    "iterator is too large",
    "dimensions too large",
    "too large to convert to C",
)


class HostStorage(CountedStorage):
    __slots__ = ()


class _BorrowedHostStorage(HostStorage):
    __slots__ = ()
    borrowed = True


class HostBackend(Backend):
    """The base of the cpu backend. It is part of the engine, which keeps other backends' data in NumPy arrays too."""

    dtypes = frozenset(dtypes.ALL) - {dtypes.bfloat16}
    _is_cpu = True

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def download(self, data: NDArray[Any]) -> NDArray[Any]:
        return data

    def describe(self, data: NDArray[Any]) -> tuple[Shape, DType]:
        return data.shape, BY_STORED[data.dtype]

    def call(self, kernel: Kernel, arguments: dict[str, Any]) -> Any:
        try:
            return quietly().run(kernel, **arguments)
        except (MemoryError, ValueError, OverflowError) as error:
            raise_if_too_large(error, arguments, self)
            raise

    def can_overwrite(self, data: NDArray[Any]) -> bool:
        return data.flags.writeable and (data.flags.c_contiguous or data.flags.f_contiguous)

    def from_primitive(self, primitive: Any, spec: Spec | None) -> NDArray[Any]:
        return checked(primitive, self).view()  # a new array object, so that its owner cannot change our shape


_COMPUTED = {dtype._stored: dtype for dtype in HostBackend.dtypes}


def checked(result: Any, cpu: Backend) -> NDArray[Any]:
    """Check that a cpu kernel returned an array. The scalar that NumPy gives for a 0-d result becomes one."""
    if not isinstance(result, _NUMPY_TYPES) or result.dtype not in BY_STORED:
        raise InvalidArrayError(result, cpu)
    return np.asarray(result)


def raise_if_too_large(error: Exception, arguments: dict[str, Any], cpu: Backend) -> None:
    """Raise our MemoryError if a kernel's error is about size. With 32-bit addresses NumPy raises several kinds."""
    if isinstance(error, MemoryError) or any(phrase in str(error) for phrase in _TOO_LARGE):
        sizes = [
            f"{name} of shape {value.shape}" if isinstance(value, ndarray) else f"{name} {value}"
            for name, value in arguments.items()
            if name in ("shape", "size") or (isinstance(value, ndarray) and value.ndim)
        ]
        message = f"the host has no room for the result ({'; '.join([*sizes, str(error).rstrip('.')])})."
        raise invalid(MemoryError, f"{message} Work on it in parts. {cpu.ledger.report()}") from None


def wrap(backend: Backend, data: Any, sources: Sequence[Concrete] = (), borrowed: bool = False) -> Concrete:
    """A Value for an array of any backend. `borrowed` says that code outside tensorweft may write to its memory."""
    if not backend._is_cpu:
        return wrap_device_array(backend, data, sources, borrowed)
    array = data if type(data) is ndarray and data.dtype in BY_STORED else checked(data, backend)
    storage = _BorrowedHostStorage(array.nbytes, backend.ledger) if borrowed else None
    return wrap_host_array(backend, array, sources, storage)


def wrap_all(backend: Backend, arrays: tuple[Any, ...], sources: list[Concrete]) -> tuple[Concrete, ...]:
    """`wrap` for each array. Those that share memory with `sources` or with each other share storage."""
    return (wrap_host_arrays if backend._is_cpu else wrap_device_arrays)(backend, arrays, sources)


def call_kernel(
    backend: Backend, kernel: Kernel, arguments: dict[str, Any], sources: list[Any]
) -> Concrete | tuple[Concrete, ...]:
    """Call a kernel on the backend's arrays, and wrap what it returns. `sources` are the Values of its inputs."""
    result = backend.call(kernel, arguments) if backend._wraps_calls else kernel(**arguments)
    if not backend._is_cpu:
        return (wrap_device_arrays if type(result) is tuple else wrap_device_array)(backend, result, sources)
    if type(result) is ndarray and (dtype := _COMPUTED.get(result.dtype)):  # the common cases of `wrap`, inlined
        base = result.base
        for source in sources:
            if source.data is result or source.data is base:
                return Concrete(result.shape, dtype, backend, result, source.storage, backend)
        if base is None:
            return Concrete(result.shape, dtype, backend, result, HostStorage(result.nbytes, backend.ledger), backend)
    return (wrap_host_arrays if isinstance(result, tuple) else wrap)(backend, result, sources)


def wrap_host_array(backend: Backend, array: Any, sources: Any = (), storage: Storage | None = None) -> Concrete:
    """A Value for a NumPy array. If that is a view of one of the Values in `sources`, they share storage."""
    if type(array) is not ndarray:
        array = np.asarray(array)  # NumPy returns scalars for 0-d results
    base = array.base
    for source in sources:
        data = source.data
        if data is array or data is base or (base is not None and np.may_share_memory(array, data)):
            storage = source.storage
    dtype = BY_STORED[array.dtype]
    on_device = backend if backend._is_cpu and dtype is not dtypes.bfloat16 else None
    return Concrete(array.shape, dtype, backend, array, storage or HostStorage(array.nbytes, backend.ledger), on_device)


def wrap_host_arrays(backend: Backend, arrays: Sequence[Any], sources: list[Concrete]) -> tuple[Concrete, ...]:
    """`wrap_host_array` for each array, which may be a view of an earlier one. A jitted call may give thousands."""
    values, storages, blocks = sources.copy(), {}, None
    for source in sources:
        storages[id(source.data)] = source.storage
    for array in arrays:
        if type(array) is not ndarray or (dtype := BY_STORED.get(array.dtype)) is None:
            dtype = BY_STORED[(array := checked(array, backend)).dtype]
        storage = storages.get(id(array))
        if storage is None and array.base is not None and (storage := storages.get(id(array.base))) is None:
            storage = (blocks := blocks or _Blocks(values)).find(array)
        storages[id(array)] = storage = storage or HostStorage(array.nbytes, backend.ledger)
        on_device = backend if backend._is_cpu and dtype is not dtypes.bfloat16 else None
        values.append(Concrete(array.shape, dtype, backend, array, storage, on_device))
    return tuple(values[len(sources) :])


class _Blocks:
    """Indexes a growing list of Values by the block of memory that each lies in."""

    def __init__(self, values: list[Concrete]) -> None:
        self._values, self._indexed = values, 0
        self._members: dict[int, list[Concrete]] = {}
        self._spans: dict[int, _Spans] = {}

    def find(self, array: NDArray[Any]) -> Storage | None:
        """The storage of a Value that overlaps `array`, if there is one."""
        for value in self._values[self._indexed :]:
            self._members.setdefault(_block_of(value.data), []).append(value)
        self._indexed = len(self._values)
        members = self._members.get(block := _block_of(array))
        return self._spans.setdefault(block, _Spans()).find(array, members) if members else None


def _block_of(array: Any) -> int:
    """Equal for arrays that may share memory: the id of its owner, or 0 for all memory that is not NumPy's."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array) if isinstance(array, ndarray) else 0


class _Spans:
    """The address ranges of the Values in one block, sorted, and merged where they overlap."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._storages: list[Storage] = []
        self._indexed = 0

    def find(self, array: NDArray[Any], values: list[Concrete]) -> Storage | None:
        """The storage of one of `values` that overlaps with `array`. That list only grows from call to call."""
        for value in values[self._indexed :]:
            if value.data.size:
                start, stop = byte_bounds(value.data)
                hit = self._overlapping(start, stop)
                self._starts[hit] = [min([start, *self._starts[hit]])]
                self._stops[hit] = [max([stop, *self._stops[hit]])]
                self._storages[hit] = [value.storage]
        self._indexed = len(values)
        return next(iter(self._storages[self._overlapping(*byte_bounds(array))]), None) if array.size else None

    def _overlapping(self, start: int, stop: int) -> slice:
        return slice(bisect.bisect_right(self._stops, start), bisect.bisect_left(self._starts, stop))


def mark_borrowed(value: Concrete) -> None:
    """Note that from now on code outside tensorweft may write to the Value's memory."""
    value.storage.__class__ = _BorrowedHostStorage


def on_host(value: Concrete) -> bool:
    """Whether its elements are in a NumPy array: on cpu, or host-resident."""
    return isinstance(value.storage, HostStorage)


def place(array: NDArray[Any], backend: Backend, *, copy: bool = False) -> Concrete:
    """Upload `array` to a backend. If that lacks its dtype, the Value is host-resident."""
    if BY_STORED[array.dtype] not in backend.dtypes:
        return wrap_host_array(backend, array.copy() if copy else array)
    data = backend.upload_copy(array) if copy else backend.upload(array)
    return (wrap if backend._is_cpu else wrap_device_array)(backend, data)


def fetch(value: Concrete) -> NDArray[Any]:
    """The elements of `value` in a NumPy array, in their stored dtype. Nothing changes them afterwards."""
    if on_host(value):
        exported: NDArray[Any] = np.asarray(_ReadOnlyExport(value)).view(value.data.dtype)
        return exported
    _check_addressable(value)
    return download(value)


async def fetch_async(value: Concrete) -> NDArray[Any]:
    if on_host(value):
        return fetch(value)
    _check_addressable(value)
    return _checked_download(await value.backend.download_async(value.data), value)


def download(value: Concrete) -> NDArray[Any]:
    """A copy of the elements of a Value that is on its device."""
    return _checked_download(value.backend.download(value.data), value)


def _checked_download(array: NDArray[Any], value: Concrete) -> NDArray[Any]:
    backend, got = value.backend, (getattr(array, "shape", None), getattr(array, "dtype", None))
    if got != (value.shape, value.dtype._stored):
        message = f"{backend.name} gave shape {got[0]} of {got[1]} for a tensor of shape {value.shape}, {value.dtype}."
        raise invalid(RuntimeError, f"{message} Correct the download method of {type(backend).__name__}.", "read")
    return array if backend.downloads_are_copies else array.copy()


def _check_addressable(value: Concrete) -> None:
    if (nbytes := math.prod(value.shape) * value.dtype.itemsize) > sys.maxsize:
        message = f"an array here has at most {sys.maxsize:,} bytes, but shape {value.shape} takes {nbytes:,}."
        raise invalid(MemoryError, f"{message} Read it in parts.", "read")


class _ReadOnlyExport:
    """The base of a read-only NumPy array over host memory. While it lives, that memory is not overwritten."""

    def __init__(self, value: Concrete) -> None:
        self.value = value.alias()
        interface = value.data.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], True)}


def cast(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Convert `array` to the form in which `dtype` is stored. If it has that already, it is returned as it is."""
    if array.dtype == dtype._stored:
        return array
    if array.dtype == bfloat16.BITS:
        array = bfloat16.widen(array)
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        array = array.real
    if dtype is dtypes.bfloat16:
        return quietly().run(bfloat16.narrow, array)
    return quietly().run(array.astype, dtype._stored)
