"""What the engine asks of a backend."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

from tensorweft.engine.dtypes import DType
from tensorweft.engine.memory import Ledger, MemoryInfo
from tensorweft.engine.registry import KERNELS, Kernel
from tensorweft.engine.value import Concrete


class Backend(ABC):
    """One device: it holds arrays of its own type, and runs the kernels registered under its name."""

    dtypes: frozenset[DType]
    """What its kernels compute on. Tensors of other dtypes stay on the host."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.kernels = KERNELS[name]
        self.ledger = Ledger()
        self.device = Device(self, description)

    @property
    def lost(self) -> bool:
        """Whether the device is gone for good, and its tensors with it."""
        return False

    def has_lost(self, data: Any) -> bool:
        """Whether a failure of the device has taken the elements of one of its arrays."""
        return self.lost

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Concrete:
        """A Value with the elements of `array`, which nobody changes afterwards."""

    def upload_copy(self, array: NDArray[Any]) -> Concrete:
        """The same for an array that its owner may change."""
        return self.upload(array.copy())

    def upload_scalar(self, array: NDArray[Any]) -> Concrete:
        """The same for a Python scalar that is an operand, for which a backend may have a cheaper way."""
        return self.upload(array)

    @abstractmethod
    def download(self, data: Any) -> NDArray[Any]:
        """The elements of one of the backend's arrays."""

    async def download_async(self, data: Any) -> NDArray[Any]:
        return self.download(data)

    @abstractmethod
    def run(self, kernel: Kernel, arguments: dict[str, Any], sources: list[Any]) -> Concrete | tuple[Concrete, ...]:
        """Call `kernel`. A result that lies in the memory of one of the input Values shares that one's storage."""

    def can_overwrite(self, data: Any) -> bool:
        """Whether an in-place kernel can write its result over `data`."""
        return False

    def synchronize(self) -> None:  # noqa: B027 (a backend with no queue has nothing to do)
        """Wait for all queued work."""

    def memory(self) -> MemoryInfo:
        return MemoryInfo(self.ledger.live, 0, self.ledger.peak)


class Device:
    """Where a tensor lives. It prints as its name, and equals it."""

    __slots__ = ("_backend", "description")

    def __init__(self, backend: Backend, description: str) -> None:
        self._backend = backend
        self.description = description
        """The hardware, in words."""

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self._backend.name)

    def __hash__(self) -> int:
        return hash(self._backend.name)

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, memo: object) -> "Device":
        return self

    def __str__(self) -> str:
        return self._backend.name

    def __repr__(self) -> str:
        return f"Device({self._backend.name!r})"
