"""Counting the bytes that tensors hold."""

import gc
import math
from functools import lru_cache, partial
from itertools import repeat, starmap
from typing import NamedTuple

from tensorweft.engine.backends.value import Concrete, Storage

_MOST_FREED = 64


class MemoryInfo(NamedTuple):
    """A device's memory at one moment."""

    live_bytes: int
    """Held by tensors and tapes. Memory that several share counts once."""
    pooled_bytes: int
    """Free, and kept for reuse."""
    peak_bytes: int
    """The most that `live_bytes` has been."""


class Ledger:
    """The bytes in use on a device. Whoever has charged some takes them off `live` again."""

    __slots__ = ("_finalizer", "_freed", "_live", "_refunds", "peak")

    def __init__(self) -> None:
        self._live = self.peak = 0
        self._freed: list[int] = []
        """The sizes of the counted storages that have died, and are still in `_live`."""
        self._finalizer = lru_cache(maxsize=1024)(partial(partial, self._freed.append))
        """For a storage of some size. It runs in C, since one in Python would swallow a Ctrl-C that struck it."""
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
        """Take off what has been freed, and note a new peak."""
        try:
            for nbytes in self._refunds if self._freed else ():  # a call would let a signal come before the next line
                self._live -= nbytes
                if not self._freed:
                    break
        except IndexError:  # another thread has taken the last
            pass
        if self._live > self.peak:
            self.peak = self._live

    def report(self) -> str:
        """A sentence on what holds the memory. It searches the heap, so that tensors need enter no list."""
        ours = [each for each in gc.get_objects() if type(each) is Concrete and each.backend.ledger is self]
        ours.sort(key=lambda each: math.prod(each.shape))
        whole = {each.storage: each for each in ours if getattr(each.storage, "nbytes", 0)}  # and not a slice of it
        sizes = sorted((getattr(storage, "nbytes", 0), f"{x.dtype} {x.shape}") for storage, x in whole.items())
        largest = ", ".join(f"{kind} with {nbytes:,}" for nbytes, kind in reversed(sizes[-5:]))
        return f"Tensors hold {self.live:,} bytes" + (f", the largest being {largest}." if largest else ".")


class CountedStorage(Storage):
    """Memory that is freed as soon as nothing refers to it."""

    __slots__ = ("__del__", "nbytes")  # CPython calls what it finds in the first

    def __init__(self, nbytes: int, ledger: Ledger) -> None:
        self._token, self._extra_owners, self.nbytes = object(), 0, nbytes
        self.__del__ = ledger._finalizer(nbytes)
        if (freed := ledger._freed) and freed[-1] == nbytes:  # it takes that one's place
            del freed[-1]
        else:
            ledger._live += nbytes
            if ledger._live > ledger.peak or len(freed) > _MOST_FREED:
                ledger._settle()


class BorrowedStorage(CountedStorage):
    __slots__ = ()
    borrowed = True
