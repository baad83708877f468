"""Counting the bytes that tensors hold."""

import gc
import math
from itertools import repeat, starmap
from typing import NamedTuple
from weakref import ref

from tensorweft.engine.value import Concrete, Storage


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

    __slots__ = ("_charges", "_end", "_ended", "_live", "_refunds", "peak")

    def __init__(self) -> None:
        self._live = self.peak = 0
        self._charges: dict[ref[Storage], int] = {}
        self._ended: list[ref[Storage]] = []
        self._end = self._ended.append  # a callback in Python would swallow a Ctrl-C that came while it ran
        self._refunds = map(self._charges.pop, starmap(self._ended.pop, repeat(())))

    @property
    def live(self) -> int:
        if self._ended:
            self._refund()
        return self._live

    @live.setter
    def live(self, nbytes: int) -> None:
        self._live = nbytes

    def charge(self, nbytes: int) -> None:
        if self._ended:
            self._refund()
        self._live += nbytes
        if self._live > self.peak:
            self.peak = self._live

    def _refund(self) -> None:
        """Take off the bytes of the counted storages that have died."""
        try:
            for nbytes in self._refunds:  # after a call, unlike here, a signal or another thread could come between
                self._live -= nbytes
                if not self._ended:
                    return
        except IndexError:  # another thread has taken the last
            return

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

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int, ledger: Ledger) -> None:
        self._token, self._extra_owners, self.nbytes = object(), 0, nbytes
        if ledger._ended:  # `charge`, cut short
            ledger._refund()
        ledger._charges[ref(self, ledger._end)] = nbytes
        ledger._live = live = ledger._live + nbytes
        if live > ledger.peak:
            ledger.peak = live


class BorrowedStorage(CountedStorage):
    __slots__ = ()
    borrowed = True
