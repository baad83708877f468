"""Counting the owners of each block of memory, and the bytes that tensors hold.

No finalizer here runs Python code, since Python would swallow a Ctrl-C that came while it ran.
"""

import gc
import math
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import repeat, starmap
from operator import attrgetter
from sys import getrefcount
from typing import Any, NamedTuple, TypeVar

from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Shape

_Result = TypeVar("_Result")

_MOST_FREED = 64
_extra_owners = attrgetter("_extra_owners")


class Storage:
    """A block of memory, and the number of Values that lie in it.

    Each such Value refers to the storage's token, and nothing else does. So the token's reference count is that number,
    and no finalizer has to keep it.
    """

    __slots__ = ("__weakref__", "_extra_owners", "_token", "kept")

    kept: bool
    """Set once a tape or a compiled graph has taken one of its Values."""
    borrowed = False
    """Whether code outside tensorweft can write to this memory."""

    def __init__(self) -> None:
        self._token, self._extra_owners = object(), 0

    @property
    def owners(self) -> int:
        """The number of its Values. The memory may be overwritten only if that is 1."""
        return getrefcount(self._token) - _UNOWNED + self._extra_owners

    @owners.setter
    def owners(self, count: int) -> None:
        self._extra_owners += count - self.owners


_UNOWNED = 0
_UNOWNED = Storage().owners  # measured, since what getrefcount adds is up to the interpreter


class StorageOwner:
    """What `Ledger.report` needs to know of an array that lies in a storage."""

    __slots__ = ()

    shape: Shape
    dtype: DType
    storage: Storage

    @property
    def ledger(self) -> "Ledger":
        raise NotImplementedError


class MemoryInfo(NamedTuple):
    """A device's memory at one moment."""

    live_bytes: int
    """Held by tensors and tapes. Memory that several share counts once."""
    pooled_bytes: int
    """Free, and kept for reuse."""
    peak_bytes: int
    """The most that `live_bytes` has been."""


class Ledger:
    """The bytes in use on a device. Whoever adds some with `charge` later subtracts them from `live`."""

    __slots__ = ("_finalizer", "_freed", "_live", "_refunds", "peak")

    def __init__(self) -> None:
        self._live = self.peak = 0
        self._freed: list[int] = []
        """The sizes of the storages that have died, but are still counted in `_live`."""
        self._finalizer = lru_cache(maxsize=1024)(partial(partial, self._freed.append))
        """Gives the finalizer for a storage of some size, which appends that size to `_freed`."""
        self._refunds = starmap(self._freed.pop, repeat(()))

    @property
    def live(self) -> int:
        self._settle()
        return self._live

    @live.setter
    def live(self, nbytes: int) -> None:
        self._live = nbytes

    def charge(self, nbytes: int) -> None:
        self._live += nbytes
        if self._live > self.peak:
            self._settle()

    def _settle(self) -> None:
        """Subtract what has been freed, and note a new peak."""
        try:
            for nbytes in self._refunds if self._freed else ():  # with pop(), Ctrl-C could come before the next line
                self._live -= nbytes
                if not self._freed:
                    break
        except IndexError:  # another thread has taken the last
            pass
        if self._live > self.peak:
            self.peak = self._live

    def report(self) -> str:
        """A sentence about the largest tensors. It searches the heap, so that tensors need not be kept in a list."""
        ours = [each for each in gc.get_objects() if issubclass(type(each), StorageOwner) and each.ledger is self]
        ours.sort(key=lambda each: math.prod(each.shape))
        whole = {each.storage: each for each in ours if getattr(each.storage, "nbytes", 0)}  # the largest Value in each
        sizes = sorted((getattr(storage, "nbytes", 0), f"{x.dtype} {x.shape}") for storage, x in whole.items())
        largest = ", ".join(f"{kind} with {nbytes:,}" for nbytes, kind in reversed(sizes[-5:]))
        return f"Tensors hold {self.live:,} bytes" + (f", the largest being {largest}." if largest else ".")


class CountedStorage(Storage):
    """Memory that is freed as soon as nothing refers to it."""

    __slots__ = ("__del__", "nbytes")  # CPython calls what it finds in the slot `__del__`

    def __init__(self, nbytes: int, ledger: Ledger) -> None:
        self._token, self._extra_owners, self.nbytes = object(), 0, nbytes
        self.__del__ = ledger._finalizer(nbytes)
        if (freed := ledger._freed) and freed[-1] == nbytes:  # the two cancel out
            del freed[-1]
        else:
            ledger._live += nbytes
            if ledger._live > ledger.peak or len(freed) > _MOST_FREED:
                ledger._settle()


class BorrowedStorage(CountedStorage):
    __slots__ = ()
    borrowed = True


def call_with_one_owner_less(storages: Iterable[Storage], function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` while each of `storages` counts one owner less, since that owner is about to get another Value.

    It is written so that Ctrl-C cannot leave a count wrong: see `interrupt_safe`.
    """
    lowered: list[Storage] = []
    restores = map(setattr, lowered, repeat("_extra_owners"), map((1).__add__, map(_extra_owners, lowered)))
    try:
        for storage in storages:
            lowered += [storage]  # with no call, so that no signal comes between the two
            storage._extra_owners -= 1
        return function(*args)
    finally:
        list(restores)
