"""The allowlist of globals that a PyTorch file may name, and the records that stand for its tensors until read."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes, small_dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief
from tensorweft.io._unpickling import Buildable, Global, RefusedError, expect, raw_bytes
from tensorweft.ops._shared.check import MAX_RANK

_FLOAT8 = small_dtypes.E4M3, small_dtypes.E4M3_UZ, small_dtypes.E5M2, small_dtypes.E5M2_UZ, small_dtypes.E8M0
_SMALL_DTYPES = {**{each.name: each for each in _FLOAT8}, "float4_e2m1fn_x2": small_dtypes.E2M1}
_ITEMSIZES = {**{each.name: each.itemsize for each in dtypes.ALL}, **dict.fromkeys(_SMALL_DTYPES, 1), "complex32": 4}
"""The bytes per element in a file, by PyTorch's name for the dtype."""
_LOADED_ITEMSIZES = {
    **{name: each.holder.itemsize * 8 // each.bits for name, each in _SMALL_DTYPES.items()},
    "complex32": 8,
}
_TYPED_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_STORAGES = {
    **{f"{home}.{kind}Storage": dtype for kind, dtype in _TYPED_STORAGES.items() for home in ("torch", "torch.cuda")},
    "torch.storage.UntypedStorage": "uint8",
}


def _count(number: Any, what: str) -> int:
    if not 0 <= expect(number, int, what) < 2**63:
        raise ValueError(f"{what} is negative or too large")
    return int(number)


def _counts(numbers: Any, what: str) -> tuple[int, ...]:
    if len(expect(numbers, (tuple, list), what)) > MAX_RANK:
        raise ValueError(f"{what} has more than {MAX_RANK} axes")
    return tuple(_count(each, what) for each in numbers)


def _shape(numbers: Any) -> tuple[int, ...]:
    """Validate an array's shape. NumPy limits the other lengths even where one is 0."""
    shape = _counts(numbers, "a shape")
    if 0 in shape and 16 * math.prod(filter(None, shape)) > sys.maxsize:
        raise ValueError(f"no tensor has the shape {brief(shape)}")
    return shape


@dataclass(frozen=True, slots=True)
class StorageRecord:
    """The bytes that the file keeps under `key`, of which tensors may use those from `start` to `stop`."""

    key: str
    dtype: str
    nbytes: int
    start: int
    stop: int

    @property
    def itemsize(self) -> int:
        return _ITEMSIZES[self.dtype]

    def whole(self) -> "View":
        return _tensor(self, 0, ((self.stop - self.start) // self.itemsize,), (1,))


def storage_of(pid: Any) -> StorageRecord:
    """The storage that a persistent id names. Before PyTorch 0.4 a storage could be a part of another."""
    match pid:
        case ("storage", Global(name), str(key), str(), length, *rest) if name in _STORAGES and len(rest) < 2:
            itemsize = _ITEMSIZES[dtype := _STORAGES[name]]
            start, count = 0, _count(length, "a storage's length")
            if rest and rest[0] is not None:
                start, count = _counts(expect(rest[0], tuple, "a part of a storage")[1:4], "a part of a storage")
            if start + count > length:
                raise ValueError(f"a part of the storage {brief(key)} lies outside it")
            return StorageRecord(key, dtype, length * itemsize, start * itemsize, (start + count) * itemsize)
    raise ValueError("a persistent id names no storage")


@dataclass(frozen=True, slots=True)
class View:
    """A tensor that lies within the storage `key`. Its offset and strides count bytes."""

    key: str
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_conjugated: bool
    is_negated: bool

    @property
    def nbytes(self) -> int:
        """Its size once it is loaded."""
        return math.prod(self.shape) * _LOADED_ITEMSIZES.get(self.dtype, _ITEMSIZES[self.dtype])

    def array(self, data: NDArray[np.uint8], is_big_endian: bool, is_alone: bool) -> NDArray[Any]:
        """Its elements, decoded from the storage's bytes. It reuses `data` only if it `is_alone` in that storage."""
        itemsize = _ITEMSIZES[self.dtype]
        view: NDArray[Any] = np.ndarray(self.shape, f"V{itemsize}", data, self.offset, self.strides)
        if not (is_alone and view.flags.c_contiguous and view.nbytes == data.nbytes):
            view = view.copy()
        raw = view.reshape(-1).view(np.uint8)
        if is_big_endian:
            raw.view(f"u{itemsize // 2 if 'complex' in self.dtype else itemsize}").byteswap(inplace=True)
        shape = self.shape
        if kind := _SMALL_DTYPES.get(self.dtype):
            array = kind.decode(raw, raw.size * 8 // kind.bits)
            shape = shape if kind.bits == 8 else (*shape[:-1], 2 * math.prod(shape[-1:]))
        elif self.dtype == "complex32":
            array = raw.view(np.float16).astype(np.float32).view(np.complex64)
        else:
            array = raw != 0 if self.dtype == "bool" else raw.view(dtypes.as_dtype(self.dtype)._stored)
        if self.is_conjugated and array.dtype.kind == "c":
            np.conjugate(array, out=array)
        if self.is_negated and self.dtype == "bfloat16":
            raw.view(np.uint16)[...] ^= 0x8000
        elif self.is_negated:
            np.negative(array, out=array)
        return array.reshape(shape)


def _tensor(storage: Any, offset: Any, size: Any, stride: Any, dtype: Any = None, bits: Any = None) -> View:
    storage = expect(storage, StorageRecord, "a tensor's storage")
    name = storage.dtype if dtype is None else str(expect(dtype, (DType, str), "a dtype"))
    if name not in _ITEMSIZES:
        raise ValueError(f"{brief(name)} is no dtype")
    itemsize, shape, steps = _ITEMSIZES[name], _shape(size), _counts(stride, "a stride")
    if len(steps) != len(shape):
        raise ValueError(f"a tensor of shape {shape} has the strides {steps}")
    is_empty = 0 in shape
    # The stride of an axis of length 1 may be anything, and so may the strides and offset of an empty tensor.
    strides = tuple(0 if is_empty or n == 1 else step * itemsize for n, step in zip(shape, steps, strict=True))
    start = 0 if is_empty else storage.start + _count(offset, "an offset") * itemsize
    stop = start + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) + itemsize
    if not is_empty and stop > storage.stop:
        tensor = f"a tensor of shape {shape}, strides {steps} and offset {offset}"
        raise ValueError(f"{tensor} ends at byte {stop:,} of a storage of {storage.stop:,}")
    bits = {} if bits is None else expect(bits, dict, "a tensor's metadata")
    if any(key not in ("conj", "neg") or value is not True for key, value in bits.items()) or (bits and name == "bool"):
        raise ValueError("a tensor has unknown metadata")
    return View(storage.key, name, start, shape, strides, "conj" in bits, "neg" in bits)


def _tensor_v2(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, bits: Any = None
) -> View:
    return _tensor(storage, offset, size, stride, None, bits)


def _tensor_v3(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, dtype: Any, bits: Any = None
) -> View:
    return _tensor(storage, offset, size, stride, expect(dtype, (DType, str), "a dtype"), bits)


@dataclass(frozen=True, slots=True)
class SparseRecord:
    """A sparse tensor. `parts` is (values, indices) for COO, and (values, compressed, plain) for CSR and CSC."""

    layout: str
    shape: tuple[int, ...]
    parts: tuple[View, ...]

    def entries(self, values: NDArray[Any], *indices: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """From the arrays of `parts`, the COO indices, of shape (nnz, sparse axes), and the values."""
        if any(each.dtype.kind != "i" for each in indices):
            raise ValueError("its indices are not integers")
        if self.layout == "torch.sparse_coo":
            coordinates = indices[0].T
        else:
            (splits, plain), by_rows = indices, self.layout == "torch.sparse_csr"
            is_valid = splits.shape == (self.shape[not by_rows] + 1,) and (splits[0], splits[-1]) == (0, plain.size)
            if not is_valid or (splits[1:] < splits[:-1]).any():
                raise ValueError("its compressed indices do not rise from 0 to the number of entries")
            expanded = np.repeat(np.arange(len(splits) - 1), np.diff(splits).astype(np.intp))
            coordinates = np.stack([expanded, plain] if by_rows else [plain, expanded], 1)
        rank = coordinates.shape[1]
        if values.shape != (len(coordinates), *self.shape[rank:]) or rank > len(self.shape):
            raise ValueError(f"its values have the shape {values.shape}, for indices of shape {coordinates.shape}")
        if ((coordinates < 0) | (coordinates >= np.array(self.shape[:rank], np.int64))).any():
            raise ValueError("an index is out of range")
        return coordinates, values


def _sparse(layout: Any, data: Any) -> SparseRecord:
    parts: tuple[View, ...]
    match expect(layout, str, "a layout"), data:
        case "torch.sparse_coo", (View(shape=(_, _)) as indices, View() as values, size, *_):
            parts, is_supported = (values, indices), len(values.shape) == 1 or indices.shape[0] == 1
        case "torch.sparse_csr" | "torch.sparse_csc", (View() as splits, View() as plain, View() as values, size):
            parts, is_supported = (values, splits, plain), len(_counts(size, "a shape")) == 2 and len(plain.shape) == 1
        case _:
            is_supported = False
    if not is_supported:
        problem = f"a sparse tensor of layout {brief(layout)} with blocks, batches or dense axes"
        raise RefusedError(problem, "In PyTorch, save its to_dense() or its to_dense().to_sparse().")
    return SparseRecord(layout, _counts(size, "a shape"), parts)


class NumpyDtype(Buildable):
    def __init__(self, code: Any, *_: Any) -> None:
        self._code = expect(code, str, "a dtype")
        self.dtype: np.dtype[Any] | None = None
        is_text = code[:1] == "U" and code[1:].isdecimal() and len(code) < 8
        if not is_text and code not in [each.str[1:] for each in dtypes.BY_STORED if each.kind in "biufc"]:
            raise RefusedError(f"NumPy's data of dtype {brief(code)}", "Save it as numbers, strings or lists.")

    def finish(self, state: Any) -> None:
        match state:
            case (int(), "<" | ">" | "|" as order, None, None, None, *_):
                self.dtype = np.dtype(order + self._code)
            case _:
                raise ValueError("a dtype of NumPy has a false state")


class NumpyArray(Buildable):
    def __init__(self, *_: Any) -> None:
        self.array: NDArray[Any] | None = None

    def finish(self, state: Any) -> None:
        _, shape, dtype, is_fortran, data = expect(state, tuple, "an array's state")
        self.array = _elements(data, dtype, shape, "F" if is_fortran else "C")


def _elements(data: Any, dtype: Any, size: Any, order: Any) -> NDArray[Any]:
    stored, shape, data = expect(dtype, NumpyDtype, "a dtype").dtype, _shape(size), raw_bytes(data)
    if stored is None or len(data) != math.prod(shape) * stored.itemsize:
        raise ValueError(f"an array of shape {shape} and dtype {stored} has {len(data):,} bytes")
    if stored.kind == "U":
        codes = np.frombuffer(data, f"{stored.byteorder}u4")
        if codes.max(initial=0) > sys.maxunicode or (not data and max(shape, default=0) > 1):
            raise ValueError("an array of strings has false characters, or none")
        if not data:
            return np.zeros(shape, "U1")
    array = np.frombuffer(data, np.uint8) != 0 if stored.kind == "b" else np.frombuffer(data, stored)
    return array.reshape(shape, order=order).astype(stored.newbyteorder("="), order="C")


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> NumpyArray:
    """Protocol 5's form of a contiguous array."""
    made = NumpyArray()
    made.array = _elements(data, dtype, shape, "F" if expect(order, str, "an order") == "F" else "C")
    if axes is not None:
        made.array = made.array.transpose(_counts(axes, "an order of axes")).copy()
    return made


def _scalar(dtype: Any, data: Any) -> Any:
    return _elements(data, dtype, (), "C").item()


def _plain_tensor(tensor: Any, *_: Any) -> Any:
    """The tensor alone, without its `requires_grad`, hooks, attributes and device."""
    return expect(tensor, (View, SparseRecord, NumpyArray), "a parameter")


def _from_type(rebuild: Any, kind: Any, arguments: Any, attributes: Any) -> Any:
    """A tensor with attributes, as a buffer has. A subclass of the user's has been refused by its name."""
    function = expect(rebuild, Global, "what is called").function
    if function is None or function not in (_tensor_v2, _tensor_v3, _sparse, _from_other_device):
        raise ValueError(f"{rebuild.name} makes no tensor")
    return function(*expect(arguments, tuple, "a list of arguments")[:9])


def _from_other_device(tensor: Any, dtype: Any, device: Any, requires_grad: Any) -> Any:
    """A tensor from a device that has no storages, such as XLA."""
    return _plain_tensor(tensor)


def _device(kind: Any, index: Any = None) -> str:
    return expect(kind, str, "a device") + ("" if index is None else f":{_count(index, 'the number of a device')}")


_FUNCTIONS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": lambda storage, offset, size, stride: _tensor(storage, offset, size, stride),
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_parameter": _plain_tensor,
    "torch._utils._rebuild_parameter_with_state": _plain_tensor,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_other_device,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_other_device,
    "torch._tensor._rebuild_from_type": _from_type,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch.nn.parameter.Parameter": _plain_tensor,
    "torch.Size": lambda lengths: _counts(lengths, "a shape"),
    "torch.device": _device,
    "torch.serialization._get_layout": lambda name: expect(name, str, "a layout"),
    "torch.torch_version.TorchVersion": lambda text: expect(text, str, "a version"),
    "numpy.dtype": NumpyDtype,
    **{
        f"numpy.{core}.{name}": function
        for core in ("core", "_core")
        for name, function in [
            ("multiarray._reconstruct", NumpyArray),
            ("multiarray.scalar", _scalar),
            ("numeric._frombuffer", _from_buffer),
        ]
    },
}
_UNSUPPORTED = {
    "torch._utils._rebuild_qtensor": ("a quantized tensor", "In PyTorch, save its dequantize()."),
    "torch._utils._rebuild_nested_tensor": ("a nested tensor", "In PyTorch, save its unbind()."),
    "torch._utils._rebuild_meta_tensor_no_storage": ("a tensor with no elements", "Save it from another device."),
}
GLOBALS: dict[str, Any] = {
    **{name: Global(name, function) for name, function in _FUNCTIONS.items()},
    **{name: Global(name) for name in (*_STORAGES, "torch.Tensor", "numpy.ndarray")},
    **{f"torch.{name}": name for name in _ITEMSIZES},
    **{f"torch.{each.name}": each for each in dtypes.ALL},
    **{name: RefusedError(f"{what} ({name})", remedy) for name, (what, remedy) in _UNSUPPORTED.items()},
}
