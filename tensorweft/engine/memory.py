"""Counting the bytes that tensors hold."""

import gc
import math
from typing import NamedTuple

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

    __slots__ = ("live", "peak")

    def __init__(self) -> None:
        self.live = self.peak = 0

    def charge(self, nbytes: int) -> None:
        self.live += nbytes
        if self.live > self.peak:
            self.peak = self.live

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

    __slots__ = ("ledger", "nbytes")

    def __init__(self, nbytes: int, ledger: Ledger) -> None:
        self.owners = 0
        self.nbytes = nbytes
        ledger.charge(nbytes)
        self.ledger = ledger

    def __del__(self) -> None:
        try:
            self.ledger.live -= self.nbytes
        except AttributeError:  # Ctrl-C came while it was being made
            return


class BorrowedStorage(CountedStorage):
    __slots__ = ()
    borrowed = True
