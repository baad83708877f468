"""Reusing GPU buffers."""

import collections
import heapq
import itertools
from collections.abc import Callable
from typing import Any

from tensorweft.engine.memory import Ledger
from tensorweft.engine.value import Storage
from tensorweft.kernels.webgpu.device.driver import ALIGNMENT, Driver

POOL_CAP = 512 * 2**20
"""The most bytes that are kept for reuse. Beyond it the buffers idle longest are destroyed."""


class Buffer:
    __slots__ = ("batch", "handle", "number", "size")

    def __init__(self, number: int, handle: Any, size: int) -> None:
        self.number = number
        self.handle = handle
        self.size = size
        self.batch = -1
        """The last batch that refers to it."""


class Lease(Storage):
    """A buffer in use. The finalizer may run in any thread at any moment, so it only queues the buffer's return."""

    __slots__ = ("buffer", "nbytes", "returns")

    def __init__(self, buffer: Buffer, nbytes: int, returns: collections.deque[tuple[Buffer, int]]) -> None:
        self.owners = 0
        self.buffer = buffer
        self.nbytes = nbytes
        self.returns = returns

    def __del__(self) -> None:
        self.returns.append((self.buffer, self.nbytes))


def size_class(nbytes: int) -> int:
    """`nbytes`, rounded up by at most an eighth, to a multiple of the alignment."""
    step = max(ALIGNMENT, 1 << nbytes.bit_length() >> 4)
    return -(-nbytes // step) * step


class Pool:
    """Idle buffers by size. Use it under the Device's lock."""

    def __init__(self, driver: Driver, ledger: Ledger, flush: Callable[[], None]) -> None:
        self.driver = driver
        self.ledger = ledger
        self.cap = POOL_CAP
        self.largest = driver.limits.buffer_size // ALIGNMENT * ALIGNMENT
        self.idle_bytes = 0
        self._flush = flush
        self._numbers = itertools.count()
        self._returns: collections.deque[tuple[Buffer, int]] = collections.deque()
        self._idle: dict[int, Buffer] = {}  # by number, longest idle first
        # Lowest number first: a loop then gets the same buffers each time round, and finds its bind groups cached.
        self._heaps: dict[int, list[int]] = {}

    def lease(self, nbytes: int, unused_by: int | None = None) -> Lease:
        """A buffer for `nbytes`; with `unused_by`, one that this batch does not refer to."""
        if self._returns:
            self.collect()
        size = min(size_class(nbytes), self.largest)
        heap = self._heaps.get(size)
        if heap and unused_by is None:
            buffer = self._idle.pop(heapq.heappop(heap))
            self.idle_bytes -= size
        elif heap and (free := [number for number in heap if self._idle[number].batch != unused_by]):
            buffer = self._remove(min(free))
        else:
            buffer = self._create(size)
        self.ledger.charge(nbytes)
        return Lease(buffer, nbytes, self._returns)

    def collect(self) -> None:
        """Take back the buffers whose leases have ended."""
        while self._returns:
            buffer, nbytes = self._returns.popleft()
            self.ledger.live -= nbytes
            self.idle_bytes += buffer.size
            self._idle[buffer.number] = buffer
            heapq.heappush(self._heaps.setdefault(buffer.size, []), buffer.number)
        if self.idle_bytes > self.cap:
            self.trim(self.cap)

    def trim(self, keep: int) -> None:
        self._flush()  # submitting work that uses a destroyed buffer aborts the process
        while self.idle_bytes > keep:
            self.driver.destroy_buffer(self._remove(next(iter(self._idle))).handle)

    def _remove(self, number: int) -> Buffer:
        buffer = self._idle.pop(number)
        self.idle_bytes -= buffer.size
        heap = self._heaps[buffer.size]
        heap.remove(number)
        heapq.heapify(heap)
        return buffer

    def _create(self, size: int) -> Buffer:
        try:
            handle = self.driver.create_buffer(size)
        except MemoryError:
            self.trim(0)
            handle = self.driver.create_buffer(size)
        return Buffer(next(self._numbers), handle, size)
