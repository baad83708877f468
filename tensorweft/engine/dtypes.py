"""The element types, and the defaults for data that names none."""

from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorweft.engine.bfloat16 import BITS, public_dtype
from tensorweft.engine.errors import brief, invalid


class _PublicBfloat16:
    dtype = property(lambda _: public_dtype())


class DType:
    """An element type. It equals NumPy's dtype of the same name, and NumPy accepts it as one."""

    __slots__ = ("_hash", "_public", "_stored", "itemsize", "kind", "name")

    def __init__(self, name: str) -> None:
        self._stored: np.dtype[Any] = BITS if name == "bfloat16" else np.dtype(name)
        self._public = _PublicBfloat16() if name == "bfloat16" else SimpleNamespace(dtype=self._stored)
        self._hash = hash(self._stored)
        self.name = name
        self.kind: str = "f" if name == "bfloat16" else self._stored.kind
        self.itemsize: int = self._stored.itemsize

    if TYPE_CHECKING:

        @property
        def dtype(self) -> np.dtype[Any]: ...

    else:  # written in C, since NumPy swallows what this raises when it compares dtypes, even Ctrl-C
        dtype = property(attrgetter("_public.dtype"))
        dtype.__doc__ = "The dtype of `Tensor.numpy()`. NumPy looks here when it is given this object as a dtype."

    @property
    def type(self) -> Any:
        """The class of NumPy's scalars."""
        return self.dtype.type

    def __call__(self, value: Any = 0, /) -> Any:
        """A NumPy scalar of this type, as ``np.float32(0.1)`` gives."""
        return self.dtype.type(value)

    def __eq__(self, other: object) -> bool:
        return self is (other if isinstance(other, DType) else _lookup(other))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.name


DTypeLike: TypeAlias = DType | np.dtype[Any] | type | str

bool_ = DType("bool")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
float16 = DType("float16")
bfloat16 = DType("bfloat16")
float32 = DType("float32")
float64 = DType("float64")
complex64 = DType("complex64")
complex128 = DType("complex128")

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
HALVES = frozenset({float16, bfloat16})
FLOATS = (float16, bfloat16, float32, float64)
ALL = (bool_, *INTEGERS, *FLOATS, complex64, complex128)
BY_STORED = {dtype._stored: dtype for dtype in ALL}
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_PLATFORM_INTEGERS = {int: int64, "int": int64, "int_": int64, "uint": uint64}  # NumPy in WebAssembly says 32 bits

PYTHON_DEFAULTS: dict[type, DType] = {bool: bool_, int: int32, float: float32, complex: complex64}
"""The dtype that each kind of Python number gets."""

_NARROWER = {float64: float32, complex128: complex64, int64: int32, uint64: uint32}
_WIDE: dict[type, DType] = {int: int64, float: float64, complex: complex128}
_narrowing = False


def _lookup(spec: Any) -> DType | None:
    if isinstance(spec, str) and spec in _BY_NAME:
        return _BY_NAME[spec]
    if not isinstance(spec, np.dtype | type | str):
        return None
    if not isinstance(spec, np.dtype) and spec in _PLATFORM_INTEGERS:
        return _PLATFORM_INTEGERS[spec]
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        return None
    return BY_STORED.get(dtype) or _BY_NAME.get(dtype.name)


def as_dtype(spec: DTypeLike, *inputs: DType) -> DType:
    """The dtype that a user means by `spec`, for converting data of the dtypes `inputs`.

    Python's `int`, `float` and `complex` mean the defaults, or 64 bits where an input needs them.
    """
    if isinstance(spec, DType):
        return spec
    if (
        isinstance(spec, type)
        and spec in _WIDE
        and any(x in _NARROWER or (spec is int and x is uint32) for x in inputs)
    ):
        return _WIDE[spec]
    dtype = (isinstance(spec, type) and PYTHON_DEFAULTS.get(spec)) or _lookup(spec)
    if dtype is None:
        raise invalid(TypeError, f"{brief(spec)} is not a supported dtype. Use one of {', '.join(_BY_NAME)}.")
    return dtype


def imported(dtype: DType) -> DType:
    """The dtype that a NumPy array of `dtype` gets as a tensor."""
    return _NARROWER.get(dtype, dtype) if _narrowing else dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    """Choose the float dtype of Python data, and of float results computed from integers. It starts as float32.

    >>> tw.set_default_dtype("float16")
    >>> tw.array(0.5).dtype
    float16
    >>> tw.set_default_dtype("float32")
    """
    chosen = dtype if isinstance(dtype, DType) else _lookup(dtype)
    if chosen is None or chosen.kind != "f":
        message = f"the default must be a float dtype, but got {brief(dtype)}. Use one of {FLOATS}."
        raise invalid(TypeError, message, "set_default_dtype")
    PYTHON_DEFAULTS[float] = chosen
    PYTHON_DEFAULTS[complex] = complex128 if chosen is float64 else complex64


def set_narrowing(enabled: bool) -> None:
    """Import 64-bit NumPy arrays as 32-bit tensors, unless a call names a dtype. It starts off.

    >>> tw.set_narrowing(True)
    >>> tw.asarray(np.zeros(2)).dtype
    float32
    >>> tw.set_narrowing(False)
    """
    global _narrowing
    _narrowing = bool(enabled)
