"""The Tensor class."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw  # Late-bound: the ops import this module, so `tw` is only looked into inside methods.
from tensorweft.engine import bfloat16, host, printing
from tensorweft.engine.errors import brief, invalid, user_stacklevel
from tensorweft.engine.interpreter import Traced
from tensorweft.engine.value import Concrete, Value

if TYPE_CHECKING:
    from tensorweft.engine.backend import Device
    from tensorweft.engine.devices import DeviceLike
    from tensorweft.engine.dtypes import DType, DTypeLike
    from tensorweft.engine.shapes import Index, Shape

Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class Outdated(Value):
    """In a view whose base has been written to. The view is cut again when it is next used."""

    __slots__ = ()


class Family:
    """The views that hold a base's present Value.

    A write to any part replaces the whole Value, so threads that write to different parts take turns at the lock.
    """

    __slots__ = ("lock", "views")

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.views: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


class Tensor:
    """An n-dimensional array on a device. Make one with `tw.array`.

    >>> x = tw.array([[1.0, 2.0], [3.0, 4.0]])
    >>> x[0] += 10
    >>> (x @ x.T).tolist()
    [[265.0, 81.0], [81.0, 25.0]]
    """

    __slots__ = ("__weakref__", "_base", "_family", "_value")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value, /) -> None:
        if not isinstance(value, Value):
            raise invalid(TypeError, f"the class takes no data, but got {brief(value)}. Use tw.array(data).", "Tensor")
        self._value = value
        self._base: tuple[Tensor, Index] | None = None
        self._family: Family | None = None

    def _current(self) -> Value:
        value = self._value
        return tw.ops.views.refresh(self) if type(value) is Outdated else value

    def _transform(self) -> str | None:
        """The name of the running transform that follows this tensor."""
        value = self._current()
        return value.interpreter.name if isinstance(value, Traced) and not value.interpreter.ended else None

    def _snapshot(self) -> Tensor:
        """A fresh cell with the same elements, which later writes to this one do not reach."""
        return Tensor(self._current().alias())

    def _detached(self) -> Tensor:
        """A snapshot that no transform follows."""
        return Tensor(self._current().concrete().alias())

    # Properties

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._value.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._value.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._value.shape)

    @property
    def device(self) -> Device:
        """Where the tensor lives, and where ops on it run."""
        return self._value.backend.device

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return tw.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return tw.matrix_transpose(self)

    # Reading

    def numpy(self) -> NDArray[Any]:
        """The elements as a NumPy array: a read-only view of host memory, or a copy from the GPU."""
        return _export(host.fetch(self._current().concrete()))

    def read(self) -> Coroutine[Any, Any, NDArray[Any]]:
        """`numpy`, to await without blocking the event loop. It gives the elements as they are at this call."""
        return _read(self._current().concrete().alias())

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only("item", ValueError, "Index it, or use tolist().")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        array = host.fetch(self._current().concrete())
        return (bfloat16.widen(array) if array.dtype == bfloat16.BITS else array).tolist()

    def _only(self, op_name: str, error: type[Exception] = TypeError, remedy: str = "Index or reduce it.") -> Any:
        if self.size != 1:
            raise invalid(error, f"the tensor must have one element, but has shape {self.shape}. {remedy}", op_name)
        element = self.tolist()
        for _ in self.shape:
            (element,) = element
        return element

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if transform := self._transform():
            message = (
                f"NumPy would hide this tensor (shape {self.shape}) from {transform}. "
                "Use tensorweft's functions, or x.numpy() to treat it as a constant."
            )
            raise invalid(TypeError, message, "asarray")
        if copy is False and not host.on_host(self._current().concrete()):
            raise invalid(ValueError, f"reading from {self.device} makes a copy. Leave out copy=False.", "asarray")
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """A plain call, as in ``ndarray + x``, goes to the op of that name. NumPy does the rest: ``ndarray += x``."""
        name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method == "__call__" and not options and name in tw.__all__ and vars(np).get(ufunc.__name__) is ufunc:
            return getattr(tw, name)(*inputs)
        if any(isinstance(each, Tensor) for each in (inputs[:1] if method == "at" else options.get("out", ()))):
            return NotImplemented
        options = {key: _for_numpy(each) for key, each in options.items()}
        return getattr(ufunc, method)(*map(_for_numpy, inputs), **options)

    def __bool__(self) -> bool:
        return bool(self._only("bool", ValueError, "Use x.any() or x.all()."))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __float__(self) -> float:
        if transform := self._transform():
            message = (
                f"float: a Python number, such as `math` computes with, is a constant to {transform}. "
                "Use tensorweft's functions, or x.item() if that is meant."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=user_stacklevel())
        return float(self._only("float"))

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            message = f"only a 0-d integer tensor is an index, but this is {self.dtype} of shape {self.shape}."
            raise invalid(TypeError, f"{message} Use int(x).", "index")
        return int(self)

    def __repr__(self) -> str:
        return printing.describe(self)

    def __str__(self) -> str:
        return repr(self) if self.device == "meta" else printing.elements_text(self, " ")

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec else str(self)

    def __copy__(self) -> Tensor:
        return tw.copy(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return tw.copy(self)

    # Indexing

    def __len__(self) -> int:
        if not self.shape:
            raise invalid(TypeError, "a 0-d tensor has no axis to count or iterate over. Use x.item().", "len")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, element: TensorLike) -> bool:
        return bool(tw.any(self == element))

    def __getitem__(self, key: Any) -> Tensor:
        return tw.ops.indexing.getitem(self, key)

    def __setitem__(self, key: Any, update: TensorLike) -> None:
        tw.ops.indexing.setitem(self, key, update)

    # Methods

    def to_device(self, device: DeviceLike, /) -> Tensor:
        """The same elements on another device."""
        return tw.ops.creation.to_device(self, device)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """See `tw.astype`."""
        return tw.astype(self, dtype)

    def copy(self) -> Tensor:
        """See `tw.copy`."""
        return tw.copy(self)

    def reshape(self, shape: ShapeLike, /, *more: SupportsIndex) -> Tensor:
        """See `tw.reshape`. The lengths may also be given one by one."""
        lengths: Any = (shape, *more) if more else shape
        return tw.reshape(self, lengths)

    def transpose(self, axes: Axes | None = None, /, *more: SupportsIndex) -> Tensor:
        """See `tw.transpose`. The axes may also be given one by one."""
        order: Any = (axes, *more) if more else axes
        return tw.transpose(self, order)

    def sum(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `tw.sum`."""
        return tw.sum(self, axis, dtype, out, keepdims)

    def prod(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `tw.prod`."""
        return tw.prod(self, axis, dtype, out, keepdims)

    def mean(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `tw.mean`."""
        return tw.mean(self, axis, dtype, out, keepdims)

    def max(self, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """See `tw.max`."""
        return tw.max(self, axis, out, keepdims)

    def min(self, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """See `tw.min`."""
        return tw.min(self, axis, out, keepdims)

    def any(self, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """See `tw.any`."""
        return tw.any(self, axis, out, keepdims)

    def all(self, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """See `tw.all`."""
        return tw.all(self, axis, out, keepdims)

    def argmax(self, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
        """See `tw.argmax`."""
        return tw.argmax(self, axis, out, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
        """See `tw.argmin`."""
        return tw.argmin(self, axis, out, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None) -> Tensor:
        """See `tw.cumsum`."""
        return tw.cumsum(self, axis, dtype, out)

    # Operators

    def __neg__(self) -> Tensor:
        return tw.negative(self)

    def __pos__(self) -> Tensor:
        return tw.positive(self)

    def __abs__(self) -> Tensor:
        return tw.abs(self)

    def __invert__(self) -> Tensor:
        return tw.bitwise_invert(self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return tw.equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return tw.not_equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __lt__(self, other: TensorLike) -> Tensor:
        return tw.less(self, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return tw.less_equal(self, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return tw.greater(self, other)

    def __ge__(self, other: TensorLike) -> Tensor:
        return tw.greater_equal(self, other)

    def __add__(self, other: TensorLike) -> Tensor:
        return tw.add(self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return tw.add(other, self)

    def __iadd__(self, other: TensorLike) -> Tensor:
        return tw.add(self, other, self)

    def __sub__(self, other: TensorLike) -> Tensor:
        return tw.subtract(self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return tw.subtract(other, self)

    def __isub__(self, other: TensorLike) -> Tensor:
        return tw.subtract(self, other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return tw.multiply(self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return tw.multiply(other, self)

    def __imul__(self, other: TensorLike) -> Tensor:
        return tw.multiply(self, other, self)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return tw.divide(self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return tw.divide(other, self)

    def __itruediv__(self, other: TensorLike) -> Tensor:
        return tw.divide(self, other, self)

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return tw.floor_divide(self, other)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return tw.floor_divide(other, self)

    def __ifloordiv__(self, other: TensorLike) -> Tensor:
        return tw.floor_divide(self, other, self)

    def __mod__(self, other: TensorLike) -> Tensor:
        return tw.mod(self, other)

    def __rmod__(self, other: TensorLike) -> Tensor:
        return tw.mod(other, self)

    def __imod__(self, other: TensorLike) -> Tensor:
        return tw.mod(self, other, self)

    def __pow__(self, other: TensorLike) -> Tensor:
        return tw.power(self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return tw.power(other, self)

    def __ipow__(self, other: TensorLike) -> Tensor:
        return tw.power(self, other, self)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return tw.matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return tw.matmul(other, self)

    def __imatmul__(self, other: TensorLike) -> Tensor:
        return tw.matmul(self, other, self)

    def __and__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_and(self, other)

    def __rand__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_and(other, self)

    def __iand__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_and(self, other, self)

    def __or__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_or(self, other)

    def __ror__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_or(other, self)

    def __ior__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_or(self, other, self)

    def __xor__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_xor(self, other)

    def __rxor__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_xor(other, self)

    def __ixor__(self, other: TensorLike) -> Tensor:
        return tw.bitwise_xor(self, other, self)

    def __lshift__(self, other: TensorLike) -> Tensor:
        return tw.left_shift(self, other)

    def __rlshift__(self, other: TensorLike) -> Tensor:
        return tw.left_shift(other, self)

    def __ilshift__(self, other: TensorLike) -> Tensor:
        return tw.left_shift(self, other, self)

    def __rshift__(self, other: TensorLike) -> Tensor:
        return tw.right_shift(self, other)

    def __rrshift__(self, other: TensorLike) -> Tensor:
        return tw.right_shift(other, self)

    def __irshift__(self, other: TensorLike) -> Tensor:
        return tw.right_shift(self, other, self)


TensorLike: TypeAlias = Tensor | NDArray[Any] | np.generic | complex | Sequence[Any]

_COMPARABLE = (Tensor, np.ndarray, np.number, np.bool_, int, float, complex, list, tuple, range)
_UFUNC_NAMES = {"absolute": "abs", "invert": "bitwise_invert", "remainder": "mod"}


def _for_numpy(argument: Any) -> Any:
    return np.asarray(argument) if isinstance(argument, Tensor) else argument


async def _read(value: Concrete) -> NDArray[Any]:
    return _export(await host.fetch_async(value))


def _export(array: NDArray[Any]) -> NDArray[Any]:
    return bfloat16.export(array) if array.dtype == bfloat16.BITS else array
