"""DLPack capsules of host memory. NumPy makes and opens them; bfloat16, which it lacks, passes as uint16."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import bfloat16, dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.views import own_copy, unlink_if_alone

_UNSIGNED, _BRAIN_FLOAT = 1, 4  # DLPack's type codes


class _Head(ctypes.Structure):
    """The fields of a DLTensor, up to its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint32 * 2), ("owner", ctypes.c_void_p * 2), ("flags", ctypes.c_uint64))


def _head(capsule: Any) -> _Head:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return _Head.from_address(address + ctypes.sizeof(_Versioned) * (name == b"dltensor_versioned"))


def capsule_of(x: Tensor, max_version: Any, copy: bool | None) -> Any:
    if transform := x._transform():
        message = f"the other library would hide this tensor (shape {x.shape}) from {transform}."
        raise invalid(TypeError, f"{message} Export tw.stop_gradient of it.")
    tells_read_only = max_version is not None and max_version[0] >= 1
    value = x._current().concrete()
    if not copy and host.on_host(value) and _suits(value, tells_read_only):
        del value
        array = _lent(x, tells_read_only)
    elif copy is False:
        fault = "is reversed, broadcast or has gaps" if host.on_host(value) else f"is on {x.device}"
        message = f"only a tensor in host memory is shared, in a layout that others take, but this {fault}."
        raise invalid(BufferError, f"{message} Leave out copy=False.")
    else:
        array = np.array(host.fetch(value), order="C")
    options = {"max_version": max_version} if tells_read_only else {}
    if x.dtype is not dtypes.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _head(capsule).code = _BRAIN_FLOAT
    return capsule


def _suits(value: Concrete, is_versioned: bool) -> bool:
    """Whether a consumer can safely share this array's memory.

    PyTorch aborts on a negative stride, and ignores the read-only flag. JAX, which asks for no DLPack version, takes
    only contiguous arrays.
    """
    array: NDArray[Any] = value.data
    if is_versioned:
        return min(array.strides, default=0) >= 0 and (array.flags.writeable or value.storage.borrowed)
    return array.flags.writeable and (array.flags.c_contiguous or array.flags.f_contiguous)


def _lent(x: Tensor, read_only: bool) -> NDArray[Any]:
    """The array of `x`, to share with a consumer, who may write to it even if told not to.

    If a gradient or a jitted function still needs the current elements, `x` first moves to a copy.
    """
    unlink_if_alone(x)
    value = x._current().concrete()
    if value.storage.owners > 1 and getattr(value.storage, "kept", False):
        value = own_copy(x)._current().concrete()
        if x._base is None:
            x._put(value)
    host.mark_borrowed(value)
    array: NDArray[Any] = host.fetch(value) if read_only else value.data
    return array


class _Relabelled:
    """Wraps a DLPack producer so that NumPy sees its bfloat16 as uint16."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.is_bfloat16 = producer, False
        self.__dlpack_device__ = getattr(producer, "__dlpack_device__", None)

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if (head := _head(capsule)).code == _BRAIN_FLOAT and head.bits == 16:
            head.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def array_of(producer: Any) -> NDArray[Any]:
    """A NumPy view of the producer's memory, in the stored form of its dtype."""
    relabelled: Any = _Relabelled(producer)
    array = np.from_dlpack(relabelled)
    return array.view(bfloat16.BITS) if relabelled.is_bfloat16 else array
