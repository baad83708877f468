"""What the engine asks of a backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tensorweft.engine.backends.graph import Graph, Node
from tensorweft.engine.backends.memory import BorrowedStorage, CountedStorage, Ledger, MemoryInfo
from tensorweft.engine.backends.value import Concrete, Storage
from tensorweft.engine.dtypes import DType, as_dtype, bool_, float32, int32, uint32
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.registry import KERNELS, Kernel
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tracing.interpreter import replace_tensors

REQUIRED_DTYPES = frozenset({bool_, int32, uint32, float32})
"""The dtypes that every backend has."""


class Spec(NamedTuple):
    """The shape and dtype of an array. A shape rule gets one in place of each input."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class InvalidArrayError(TypeError):
    """What a backend was to hold is none of its arrays. `result` may be NotImplemented, from a kernel."""

    def __init__(self, result: object, backend: "Backend") -> None:
        self.result = result
        kind = f"a {type(result).__name__} of {dtype}" if (dtype := getattr(result, "dtype", None)) else brief(result)
        super().__init__(f"{kind}, which is not an array of {backend.name}")


class Backend(ABC):
    """One device: it holds arrays of its own type, and runs the kernels registered under its name.

    A subclass sets `dtypes` and defines `upload`, `download` and `describe`. The other methods have defaults.
    """

    dtypes: frozenset[DType] = REQUIRED_DTYPES
    """What its kernels compute on, as dtypes or their names. Tensors of other dtypes stay on the host."""
    downloads_are_copies = False
    """Whether `download` gives memory of its own. If not, the engine copies it."""
    _reports_dispatches = False
    _asserts_in_take = False
    """Whether its own Take has the keyword `assertion`."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.dtypes = frozenset(map(as_dtype, self.dtypes))
        self.placement: dict[str, Any] = {}
        """More keywords for the kernels that have no inputs to tell them the device."""
        self.ledger = Ledger()
        self.device = Device(self, description)
        self._kernels = KERNELS[name]
        self._wraps_calls = type(self).call is not Backend.call

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """One of the backend's arrays, with the elements of `array`.

        That may be read-only and have any strides. Nobody changes it afterwards, so the result may share its memory.
        """

    def upload_copy(self, array: NDArray[Any]) -> Any:
        """`upload`, for an array that its owner may change."""
        return self.upload(array.copy())

    def upload_scalar(self, array: NDArray[Any]) -> Any:
        """`upload`, for a Python scalar that is an operand. A backend may have a cheaper way."""
        return self.upload(array)

    @abstractmethod
    def download(self, data: Any) -> NDArray[Any]:
        """The elements of one of the backend's arrays."""

    async def download_async(self, data: Any) -> NDArray[Any]:
        """`download`, without blocking the event loop."""
        return self.download(data)

    @abstractmethod
    def describe(self, data: Any) -> tuple[Shape, DType]:
        """The shape and dtype of one of the backend's arrays. Anything else may raise any error."""

    def call(self, kernel: Kernel, arguments: dict[str, Any]) -> Any:
        """Run a kernel. A backend may wrap this in a context, or translate errors."""
        return kernel(**arguments)

    def compile(self, graph: Graph) -> Any:
        """For jit: a function from an array for each input of `graph` to a sequence with one for each output.

        The graph holds only kernels and dtypes that the backend has, and its constants are 0-d. If this or the function
        returns ``NotImplemented``, the graph is replayed kernel by kernel.
        """
        return NotImplemented

    def run_node(self, node: Node, arrays: Sequence[Any]) -> Any:
        """For `compile`: call the kernel that is in force, with an array for each operand. It may decline."""
        arguments = {**({} if arrays else self.placement), **replace_tensors(node.inputs, list(arrays)), **node.attrs}
        results = (self.call(entry.function, arguments) for entry in self._kernels.stack(node.kernel))
        return next((result for result in results if result is not NotImplemented), NotImplemented)

    def shares_memory(self, a: Any, b: Any) -> bool:
        """Whether two arrays may lie in one block of memory. That is then counted once, and never overwritten."""
        return a is b

    def storage_of(self, data: Any) -> Storage | None:
        """For a backend with an allocator of its own: the block that holds an array, which it counts in `ledger`."""
        return None

    def can_overwrite(self, data: Any) -> bool:
        """Whether an in-place kernel can write its result over `data`. This takes a true `shares_memory`."""
        return False

    def to_primitive(self, data: Any) -> Any:
        """What the function `to_primitive` gives for an array."""
        return data

    def from_primitive(self, primitive: Any, spec: Spec | None) -> Any:
        """The array for what the function `from_primitive` was given, with the shape and dtype if those were too."""
        return primitive

    def synchronize(self) -> None:  # noqa: B027 (a backend with no queue has nothing to do)
        """Wait for all queued work."""

    def memory(self) -> MemoryInfo:
        """What `tw.memory` gives."""
        return MemoryInfo(self.ledger.live, 0, self.ledger.peak)

    @property
    def lost(self) -> bool:
        """Whether the device is gone for good, and its tensors with it."""
        return False

    def has_lost(self, data: Any) -> bool:
        """Whether a failure of the device has taken the elements of one of its arrays."""
        return self.lost

    # The engine's side

    def _trust(self, data: Any) -> None:  # noqa: B027
        """`Value.trust`, for a backend that reports failures late."""

    def _run(self, kernel: Kernel, arguments: dict[str, Any], sources: list[Any]) -> Concrete | tuple[Concrete, ...]:
        result = self.call(kernel, arguments) if self._wraps_calls else kernel(**arguments)
        return self._hold_all(result, sources) if type(result) is tuple else self._hold(result, sources)

    def _hold(self, data: Any, sources: Sequence[Concrete] = (), borrowed: bool = False) -> Concrete:
        """A Value for an array. If that lies in the memory of one of the `sources`, they share storage."""
        try:
            shape, dtype = self.describe(data)
            if type(dtype) is not DType or type(shape) is not tuple:
                shape, dtype = tuple(shape), as_dtype(dtype)
        except Exception as error:
            raise InvalidArrayError(data, self) from error
        storage = self.storage_of(data)
        if storage is None:
            if dtype not in self.dtypes:
                raise InvalidArrayError(data, self)
            for source in sources:
                if self.shares_memory(data, source.data):
                    storage = source.storage
                    break
            else:
                storage = (BorrowedStorage if borrowed else CountedStorage)(
                    math.prod(shape) * dtype.itemsize, self.ledger
                )
        elif borrowed:
            storage._extra_owners += 1  # for good, so that it is never overwritten
        return Concrete(shape, dtype, self, data, storage, self)

    def _hold_all(self, arrays: tuple[Any, ...], sources: list[Concrete]) -> tuple[Concrete, ...]:
        """In linear time, unless the backend has to be asked about each pair of arrays."""
        if type(self).shares_memory is Backend.shares_memory:
            known = {id(source.data): [source] for source in sources}
            made = []
            for array in arrays:
                made.append(value := self._hold(array, same := known.setdefault(id(array), [])))
                same[:] = [value]
            return tuple(made)
        earlier = list(sources)
        for array in arrays:
            earlier.append(self._hold(array, earlier))
        return tuple(earlier[len(sources) :])

    def _download(self, value: Concrete) -> NDArray[Any]:
        return self._downloaded(self.download(value.data), value)

    def _downloaded(self, array: NDArray[Any], value: Concrete) -> NDArray[Any]:
        got = getattr(array, "shape", None), getattr(array, "dtype", None)
        if got != (value.shape, value.dtype._stored):
            message = f"{self.name} gave shape {got[0]} of {got[1]} for a tensor of shape {value.shape}, {value.dtype}."
            raise invalid(RuntimeError, f"{message} Correct the download method of {type(self).__name__}.", "read")
        return array if self.downloads_are_copies else array.copy()


class Device:
    """Where a tensor lives. It prints as its name, and equals it: its backend's, and after the first one a number."""

    __slots__ = ("_backend", "_number", "description")

    def __init__(self, backend: Backend, description: str) -> None:
        self._backend, self._number = backend, 0
        self.description = description
        """The hardware, in words."""

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other.removesuffix(":0") == str(self))

    def __hash__(self) -> int:
        return hash(str(self))

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, memo: object) -> "Device":
        return self

    def __str__(self) -> str:
        return f"{self._backend.name}:{self._number}" if self._number else self._backend.name

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        from tensorweft.engine.pickling import restore_device

        return restore_device, (str(self),)
