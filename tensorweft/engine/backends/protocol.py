"""The interface that a backend implements, and the Device that users see of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, cast

from numpy.typing import NDArray

from tensorweft.engine.arguments import replace_tensors
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.memory import Ledger, MemoryInfo, Storage
from tensorweft.engine.cache import BoundedCache
from tensorweft.engine.dtypes import DType, as_dtype, bool_, float32, int32, uint32
from tensorweft.engine.errors import brief
from tensorweft.engine.registry import KERNELS, Kernel
from tensorweft.engine.shapes import Shape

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
    """Something is not one of a backend's arrays. `result` is NotImplemented if a kernel has declined a call."""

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
    """Whether `download` returns a new array that nothing else uses. If not, the engine copies it."""
    _is_cpu = False
    """Whether this is the cpu backend, whose arrays are NumPy's."""
    _knows_every_storage = False
    """Whether `storage_of` never returns None."""
    _reports_dispatches = False
    """Whether it calls `report_dispatches` with the bytes that its kernels move."""
    _asserts_in_take = False
    """Whether its Take kernel can check the indices itself, through the keyword `assertion`."""
    _attends_to_halves = False
    """Whether its Attention kernel takes 16-bit keys and values beside float32 queries."""
    _composites: BoundedCache[Any] | None = None
    """If it compiles composites in eager mode, those that it has met. See `ops/_shared/composite.py`."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.dtypes = frozenset(map(as_dtype, self.dtypes))
        self.placement: dict[str, Any] = {}
        """Extra keywords for the kernels that have no inputs, and so no other way to learn the device."""
        self.ledger = Ledger()
        self.device = Device(self, description)
        self._kernels = KERNELS[name]
        self._wraps_calls = type(self).call is not Backend.call

    def _prefers_kernel(self, name: str) -> bool:
        """Whether it has this kernel, and runs that faster than the decomposition."""
        return name in self._kernels

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """Make one of the backend's arrays, with the elements of `array`.

        `array` may be read-only and have any strides. Nobody changes it afterwards, so the result may share its memory.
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
        """For `compile`: run a node on an array for each operand. Returns ``NotImplemented`` if its kernel declines."""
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
        """Whether an in-place kernel can write its result over `data`. That needs an exact `shares_memory`."""
        return False

    def to_primitive(self, data: Any) -> Any:
        """What `plugin.to_primitive` returns for one of its arrays."""
        return data

    def from_primitive(self, primitive: Any, spec: Spec | None) -> Any:
        """The array for an object passed to `plugin.from_primitive`. `spec` is its shape and dtype, if given."""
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
        """Whether a failure of the device has destroyed the elements of one of its arrays."""
        return self.lost

    def _trust(self, data: Any) -> None:  # noqa: B027
        """Implements `Value.trust`, for a backend that defers its errors."""


class Device:
    """Where a tensor lives. It prints as its name, such as ``webgpu`` or ``webgpu:1``, and equals that string."""

    __slots__ = ("_backend", "_number", "description")

    _restore: ClassVar[Callable[[str], "Device"]]
    """Finds a device by its name when a pickle is loaded. `engine.pickling` sets it."""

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
        return Device._restore, (str(self),)


def var_backend(var: Var) -> Backend:
    """`var.backend`, with its full type, which the module of graphs does not know."""
    return cast(Backend, var.backend)
