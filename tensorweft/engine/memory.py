"""Counting the bytes that tensors hold."""

from typing import NamedTuple

from tensorweft.engine.value import Storage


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


class CountedStorage(Storage):
    """Memory that is freed as soon as nothing refers to it."""

    __slots__ = ("ledger", "nbytes")

    def __init__(self, nbytes: int, ledger: Ledger) -> None:
        self.owners = 0
        self.nbytes = nbytes
        self.ledger = ledger
        ledger.charge(nbytes)

    def __del__(self) -> None:
        self.ledger.live -= self.nbytes


class BorrowedStorage(CountedStorage):
    __slots__ = ()
    borrowed = True
