"""Values: the immutable contents of tensors."""

from __future__ import annotations

from collections.abc import Hashable
from sys import getrefcount
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from tensorweft.engine.backends.graph import Var
    from tensorweft.engine.backends.protocol import Backend
    from tensorweft.engine.dtypes import DType
    from tensorweft.engine.shapes import Shape

LinearForm: TypeAlias = tuple[dict[Hashable, int], int]
"""An integer as the multiples of some unknowns, and a constant."""


class Storage:
    """A block of memory, and the number of Values that lie in it.

    Each of them refers to its token, and nothing else does. So CPython keeps the count, and no finalizer has to.
    """

    __slots__ = ("__weakref__", "_extra_owners", "_token", "kept")

    kept: bool
    """Set once a tape or a compiled graph has taken one of its Values."""
    borrowed = False
    """Whether somebody outside can write to this memory."""

    def __init__(self) -> None:
        self._token, self._extra_owners = object(), 0

    @property
    def owners(self) -> int:
        """Its memory is overwritten only for the last one."""
        return getrefcount(self._token) - _UNOWNED + self._extra_owners

    @owners.setter
    def owners(self, count: int) -> None:
        self._extra_owners += count - self.owners


_UNOWNED = 0
_UNOWNED = Storage().owners  # measured, since what getrefcount adds is up to the interpreter


class Value:
    """What a tensor holds at one moment.

    A Value has one holder. Whoever wants to keep it too takes an `alias`, so that its storage knows.
    """

    __slots__ = ("backend", "data", "dtype", "on_device", "shape")

    shape: Shape
    dtype: DType
    backend: Backend
    data: Any
    on_device: Backend | None
    """`backend`, if its kernels can take `data` as it is. One test of this picks the engine's short way."""

    def __init__(self, like: Value | Var) -> None:
        self.shape, self.dtype, self.backend = like.shape, like.dtype, like.backend
        self.data = self.on_device = None

    def alias(self) -> Value:
        return self

    @property
    def readable(self) -> bool:
        """Whether `concrete` can give the elements now."""
        return True

    def linear_form(self) -> LinearForm | None:
        """For an integer that is being traced."""
        return None

    def trust(self) -> None:
        """No bad data can have gone into it, so a thread that shares it is not to get another's failure."""
        if self.on_device:
            self.on_device._trust(self.data)

    def concrete(self) -> Concrete:
        """The Value that holds the elements."""
        raise TypeError(f"a {type(self).__name__} value holds no data")


class Concrete(Value):
    """Elements in memory: the backend's own array, or else a NumPy array *parked* on the host.

    Parked are the results of fallbacks, until a kernel of the backend needs them, and dtypes that the backend lacks.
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

    def alias(self) -> Concrete:
        return Concrete(self.shape, self.dtype, self.backend, self.data, self.storage, self.on_device)

    def concrete(self) -> Concrete:
        return self

    def upload(self) -> None:
        """Move parked elements to the backend."""
        array = self.data
        if self.on_device is None:
            moved = self.backend._hold(self.backend.upload_copy(array))  # views may still write to it
            self.storage, self._token = moved.storage, moved._token
            self.data, self.on_device = moved.data, moved.on_device
