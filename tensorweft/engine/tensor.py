"""The Tensor class, and the special Values that a tensor can hold.

A Tensor is a mutable reference to an immutable Value. Writing to it, as in ``x[0] = 1``, gives it another Value.
"""

from __future__ import annotations

import math
import warnings
from _thread import RLock  # threading.RLock is a function around it, and views are made often
from collections.abc import Coroutine, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import bfloat16, pickling
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.backends.protocol import Device
from tensorweft.engine.backends.value import Concrete, LinearForm, Value
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid, user_stacklevel
from tensorweft.engine.geometry import Geometry
from tensorweft.engine.late import HostLike, tw
from tensorweft.engine.methods import printing
from tensorweft.engine.methods.named import BurnMethods, NumPyMethods
from tensorweft.engine.methods.operators import Operators, op_for_ufunc
from tensorweft.engine.op import NON_OVERRIDING
from tensorweft.engine.shapes import Shape


class RunningTransform:
    """What a tensor knows of an `Interpreter`: one run of a transform such as grad."""

    name: str
    level: int
    """Higher for a transform that started later."""
    ended: bool

    def before_write(self, tensor: Tensor, /) -> None:
        """Called when `tensor` is about to get a Value that this transform follows."""


class Interceptor(RunningTransform):
    """What a tensor knows of a `StagingInterpreter`, which takes over all reads and writes while it records a graph."""

    def read(self, tensor: Tensor, /) -> Value:
        raise NotImplementedError

    def write(self, tensor: Tensor, value: Value, /) -> None:
        raise NotImplementedError


INTERCEPTOR: ContextVar[Interceptor | None] = ContextVar("tensorweft_trace", default=None)
"""Other modules use this variable as `tracing.interpreter.TRACE`, which has the full type."""


class Traced(Value):
    """A Value that a transform follows. It wraps the Value that the next transform outwards, or the backend, sees."""

    __slots__ = ("inner", "interpreter")

    def __init__(self, interpreter: RunningTransform, inner: Value) -> None:
        super().__init__(inner)
        self.interpreter = interpreter
        self.inner = inner

    @property
    def readable(self) -> bool:
        return self.inner.readable

    def linear_form(self) -> LinearForm | None:
        return self.inner.linear_form()

    def concrete(self) -> Concrete:
        return self.inner.concrete()


class Indirect(Value):
    """A placeholder with a tensor's shape, dtype and backend, which finds the real Value when that is asked for."""

    __slots__ = ()

    def read(self, tensor: Tensor) -> Value:
        """The Value of `tensor`, which holds this placeholder."""
        raise NotImplementedError

    def write(self, tensor: Tensor, value: Value) -> None:
        """Give `tensor`, which holds this placeholder, a new Value."""
        raise NotImplementedError


class Outdated(Indirect):
    """What a view holds after a write to its base. The view is taken from the base again when it is next used."""

    __slots__ = ("level",)

    def __init__(self, before: Value) -> None:
        super().__init__(before)
        self.level = before.interpreter.level if isinstance(before, Traced) else -1
        """The level of the transform in which the view was last taken."""

    def read(self, tensor: Tensor) -> Value:
        return trace.read(tensor) if (trace := INTERCEPTOR.get()) else tensor._refreshed()

    def write(self, tensor: Tensor, value: Value) -> None:
        if trace := INTERCEPTOR.get():
            trace.write(tensor, value)
        else:
            tensor._value = value


class ViewGroup:
    """What a base and its views share: a lock, and a list of the views that have been taken from its current Value.

    A write to any part replaces the whole Value, so even threads that write to different parts need the lock.
    """

    __slots__ = ("lock", "room", "views")

    def __init__(self) -> None:
        self.lock = RLock()
        self.views: list[ref[Tensor]] = []
        self.room = 32
        """The length of `views` at which the dead ones are next swept out."""

    def add(self, view: Tensor) -> None:
        if len(self.views) >= self.room:
            self.sweep()
        self.views.append(ref(view))

    def sweep(self) -> None:
        """Forget the views that have died. Doing so now and then costs far less than a callback for each."""
        self.views = [each for each in self.views if each() is not None]
        self.room = 2 * len(self.views) + 32

    def release(self) -> None:
        """Make the views drop their Values before a write, so that the base's memory can be overwritten in place."""
        if self.views:
            for each in self.views:
                if (view := each()) is not None and view._view_group is self and not isinstance(view._value, Indirect):
                    view._value = Outdated(view._value)
            self.views.clear()


class Tensor(Operators, NumPyMethods, BurnMethods):
    """An n-dimensional array on a device. Make one with `tw.array`.

    >>> x = tw.array([[1.0, 2.0], [3.0, 4.0]])
    >>> x[0] += 10
    >>> (x @ x.T).tolist()
    [[265.0, 81.0], [81.0, 25.0]]
    """

    __slots__ = ("__weakref__", "_base", "_geometry", "_value", "_view_group")
    __array_priority__ = 0.0  # the same as ndarray's. Dask reads it from each chunk.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value, /) -> None:
        if not isinstance(value, Value):
            raise invalid(TypeError, f"the class takes no data, but got {brief(value)}. Use tw.array(data).", "Tensor")
        self._value = value
        self._base: Tensor | None = None  # of a view
        self._view_group: ViewGroup | None = None
        self._geometry: Geometry | None = None  # None for a scalar, and for a base that is row-major and writeable

    def _current(self) -> Value:
        """The Value that this thread sees now. Every read goes through here."""
        value = self._value
        if type(value) is not Concrete and isinstance(value, Indirect):
            return value.read(self)
        return trace.read(self) if (trace := INTERCEPTOR.get()) else value

    def _refreshed(self) -> Value:
        """Take this view from its base again."""
        return tw.ops._shared.views.refresh(self)

    def _put(self, value: Value) -> None:
        """Give the tensor another Value. Every write goes through here."""
        layer: Value | None = value
        while isinstance(layer, Traced):
            layer.interpreter.before_write(self)
            layer = getattr(layer, "inner", None)
        if isinstance(held := self._value, Indirect):
            held.write(self, value)
        elif trace := INTERCEPTOR.get():
            trace.write(self, value)
        else:
            self._value = value

    def _readable(self) -> bool:
        """Whether the elements can be read now."""
        return self._value.backend.name != "meta" and self._current().readable

    def _transform(self) -> str | None:
        """The name of the running transform that follows this tensor."""
        value = self._current()
        if (
            not isinstance(value, Traced)
            or value.interpreter.ended
            or value.interpreter.level < 0  # only marks a worker thread's result, and has no derivative to lose
            or (value.interpreter is INTERCEPTOR.get() and value.readable)
        ):
            return None
        return value.interpreter.name

    def _snapshot(self) -> Tensor:
        """A new tensor with the same elements, which later writes to this one do not affect. It copies no data."""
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
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        """Where the tensor lives, and where ops on it run."""
        return self._value.backend.device

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return tw.ops.manipulation.reshaping.reverse_axes(self) if type(self) is Tensor else tw.transpose(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        is_matrix = type(self) is Tensor and len(self._value.shape) == 2
        return tw.ops.manipulation.reshaping.reverse_axes(self) if is_matrix else tw.matrix_transpose(self)

    # Reading

    def numpy(self) -> NDArray[Any]:
        """The elements as a NumPy array: a read-only view of host memory, or a copy from the GPU."""
        return _export(host.fetch(self._current().concrete()))

    def to_numpy(self) -> NDArray[Any]:
        """`numpy`, under the name that pandas uses and matplotlib looks for."""
        return self.numpy()

    def read(self) -> Coroutine[Any, Any, NDArray[Any]]:
        """`numpy`, to await without blocking the event loop. It gives the elements as they are at this call."""
        return _read(self._current().concrete().alias())

    def item(self, *position: Any) -> Any:
        """As a Python number: the only element, or the one at a position in the flattened tensor or on each axis."""
        if position:
            key = position[0] if len(position) == 1 else position
            return (self[key] if isinstance(key, tuple) else self.flat[key]).item()
        return self._only("item", ValueError, "Index it, or use tolist().")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        array = host.fetch(self._current().concrete())
        return (bfloat16.widen(array) if array.dtype == bfloat16.BITS else array).tolist()

    def tobytes(self) -> bytes:
        """The bytes of the elements, in row-major order."""
        return host.fetch(self._current().concrete()).tobytes()

    def _only(self, op_name: str, error: type[Exception] = TypeError, remedy: str = "Index or reduce it.") -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise invalid(error, f"the tensor must have one element, but has shape {self.shape}. {remedy}", op_name)
        element = self.tolist()
        for _ in self.shape:
            (element,) = element
        return element

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._readable() and (transform := self._transform()):
            message = (
                f"NumPy would hide this tensor (shape {self.shape}) from {transform}. "
                "Use tensorweft's functions, or x.numpy() to treat it as a constant."
            )
            raise invalid(TypeError, message, "asarray")
        if copy is False and not host.on_host(self._current().concrete()):
            raise invalid(ValueError, f"reading from {self.device} makes a copy. Leave out copy=False.", "asarray")
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if function := op_for_ufunc(ufunc, method, options):
            return function(*inputs)
        from tensorweft.engine.methods.numpy_protocols import call_ufunc

        return call_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from tensorweft.engine.methods.numpy_protocols import call_function

        return call_function(self, function, args, kwargs)

    def __bool__(self) -> bool:
        return bool(self._only("bool", ValueError, "Use x.any() or x.all()."))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __float__(self) -> float:
        number = float(self._only("float"))
        if transform := self._transform():
            message = (
                f"float: a Python number, such as `math` computes with, is a constant to {transform}. "
                "Use tensorweft's functions, or x.item() if that is meant."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=user_stacklevel())
        return number

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            message = f"only a 0-d integer tensor is an index, but this is {self.dtype} of shape {self.shape}."
            raise invalid(TypeError, f"{message} Use int(x).", "index")
        return int(self)

    def _elements_text(self, separator: str, prefix: str = "") -> str:
        value = self._current().concrete()
        return printing.elements_text(value, lambda key: Tensor(value.alias())[key]._current(), separator, prefix)

    def _describe(self, with_shape: bool = False) -> str:
        has_data = self._readable() and not self._value.backend.lost
        return printing.describe(self._value, self._elements_text if has_data else None, with_shape)

    def __repr__(self) -> str:
        return self._describe()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._describe(with_shape=True))

    def _repr_html_(self) -> str:
        return printing.as_html(self._value, self._elements_text(", ") if self._readable() else None)

    def __str__(self) -> str:
        return self._elements_text(" ") if self._readable() else repr(self)

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce(self._current(), is_scalar=not self.shape and self._geometry is None)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes * (self.device != "meta")  # Dask plans its transfers by this

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy("K")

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
        return tw.ops.indexing.subscript.getitem(self, key)

    def __setitem__(self, key: Any, update: TensorLike) -> None:
        tw.ops.indexing.subscript.setitem(self, key, update)

    @property
    def at(self) -> tw.ops.indexing.at.At:
        """For updates that give a new tensor: ``x.at[key].set(values)``, and likewise `add`, `min`, `max` and `get`."""
        return tw.ops.indexing.at.At(self)

    @property
    def flat(self) -> tw.ops.indexing.flat.Flat:
        """The elements in row-major order, to index, assign or iterate over."""
        return tw.ops.indexing.flat.Flat(self)

    @flat.setter
    def flat(self, values: TensorLike) -> None:
        self.flat[:] = values

    # Other libraries

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in tw.ops.interchange.array_api.VERSIONS:
            message = (
                f"there is no Array API {brief(api_version)} here. Ask for {tw.__array_api_version__!r} or earlier."
            )
            raise invalid(ValueError, message, "__array_namespace__")
        return tw

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return tw.ops.interchange.array_api.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return tw.ops.interchange.array_api.DLPACK_CPU

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """The same elements on another device."""
        if stream is not None:
            raise invalid(
                ValueError, f"a device has one queue, but got stream {brief(stream)}. Leave it out.", "to_device"
            )
        return tw.ops.creation.basic.to_device(self, device)


TensorLike: TypeAlias = Tensor | HostLike

NON_OVERRIDING.add(Tensor)


async def _read(value: Concrete) -> NDArray[Any]:
    return _export(await host.fetch_async(value))


def _export(array: NDArray[Any]) -> NDArray[Any]:
    return bfloat16.export(array) if array.dtype == bfloat16.BITS else array
