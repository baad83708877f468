"""The buffer pool, which hands the buffers of dead arrays out again."""

import collections
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from weakref import ref

from tensorweft.engine.backends.memory import Ledger, Storage
from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device.driver import ALIGNMENT, Driver

T = TypeVar("T")

POOL_CAP = 512 * 2**20
"""The most bytes that are kept for reuse. Beyond it the buffers idle longest are destroyed."""
MOST_IDLE = 4096
"""The most idle buffers that are kept, since wgpu's time for a submission grows with the number that exist.

Four for each buffer in use are allowed too, because a training step that replaces all its tensors needs many.
"""

LARGE = 2**20
_NOTHING: frozenset[Any] = frozenset()


class Buffer:
    __slots__ = ("batch", "depends_on", "handle", "number", "size")

    def __init__(self, number: int, handle: Any, size: int) -> None:
        self.number = number
        self.handle = handle
        self.size = size
        self.batch = -1
        """The number of the last batch that refers to it."""
        self.depends_on: frozenset[Any] = _NOTHING
        """The statuses of the assertions that must pass for its contents to be right."""


class Lease(Storage):
    """A buffer in use. When the lease is garbage collected, the buffer returns to the pool."""

    __slots__ = ("buffer", "nbytes")

    def __init__(self, buffer: Buffer, nbytes: int) -> None:
        self._token, self._extra_owners = object(), 0
        self.buffer = buffer
        self.nbytes = nbytes


def size_class(largest: int, nbytes: int) -> int:
    """`nbytes`, rounded up by at most an eighth, to a multiple of the alignment."""
    step = max(ALIGNMENT, 1 << nbytes.bit_length() >> 4)
    return min(-(-nbytes // step) * step, largest)


class Pool:
    """Keeps idle buffers by size. Use it under the GpuContext's lock."""

    def __init__(self, driver: Driver, ledger: Ledger, flush: Callable[[], None]) -> None:
        self.driver = driver
        self.ledger = ledger
        self.cap = POOL_CAP
        self.largest = driver.limits.buffer_size // ALIGNMENT * ALIGNMENT
        self.idle_bytes = 0
        self.invalidated: set[Any] = set()
        """The handles of buffers in use whose contents are lost. They are never used again."""
        self._flush = flush
        self._size_for = functools.lru_cache(maxsize=1024)(functools.partial(size_class, self.largest))
        # Without this reference, the cycle collector would release the handle of a tensor that is in a cycle, just as
        # its lease hands the buffer back.
        self._existing: set[Buffer] = set()
        self._numbers = itertools.count()
        # A lease may end in any thread at any moment, so its callback only queues the buffer's return. The callback is
        # a C function, since one in Python would swallow a Ctrl-C that came while it ran.
        self._leased: dict[ref[Lease], tuple[Buffer, int]] = {}
        self._returns: collections.deque[ref[Lease]] = collections.deque()
        self._return = self._returns.append
        self._idle: collections.OrderedDict[int, Buffer] = collections.OrderedDict()  # by number, longest idle first
        # Lowest number first: a loop then gets the same buffers each time round, and finds its bind groups cached.
        # The numbers of destroyed buffers stay until they come to the top.
        self._heaps: dict[int, list[int]] = {}

    def lease(self, nbytes: int, unused_by: int | None = None, capacity: int = 0) -> Lease:
        """A buffer that is counted as `nbytes`, and holds that or `capacity`. The batch `unused_by` does not use it."""
        if self._returns:
            self.collect()
        size = self._size_for(capacity or nbytes)
        heap = self._heaps.get(size)
        if heap and unused_by is None and (buffer := self._idle.pop(heap[0], None)):  # a shortcut for `_reuse`
            heapq.heappop(heap)
            self.idle_bytes -= size
        elif (buffer := self._reuse(size, unused_by)) is None:
            if size >= LARGE:
                self._flush()  # a browser that runs out of memory drops the whole batch
            handle = self.retry_if_out_of_memory(self.driver.create_buffer, size)
            buffer = Buffer(next(self._numbers), handle, size)
            self._existing.add(buffer)
        lease, ledger = Lease(buffer, nbytes), self.ledger
        self._leased[ref(lease, self._return)] = buffer, nbytes
        ledger._live += nbytes  # not a call, so Ctrl-C cannot come between the line above and this one
        if ledger._live > ledger.peak:
            ledger._settle()
        return lease

    def _reuse(self, size: int, unused_by: int | None) -> Buffer | None:
        heap, found, passed = self._heaps.get(size, []), None, []
        while heap:
            buffer = self._idle.get(heapq.heappop(heap))
            if buffer and buffer.batch != unused_by:
                found = self._idle.pop(buffer.number)
                self.idle_bytes -= size
                break
            if buffer:
                passed.append(buffer.number)
        for number in passed:
            heapq.heappush(heap, number)
        return found

    def collect(self) -> None:
        """Take back the buffers whose leases have ended."""
        while self._returns:
            buffer, nbytes = self._leased[reference := self._returns[0]]
            del self._leased[reference], self._returns[0]  # not a call, so Ctrl-C cannot come before the next line
            self.ledger._live -= nbytes
            buffer.depends_on = _NOTHING
            if self.invalidated and buffer.handle in self.invalidated:
                self.invalidated.remove(buffer.handle)
                self._destroy(buffer)
                continue
            self.idle_bytes += buffer.size
            self._idle[buffer.number] = buffer
            heapq.heappush(self._heaps.setdefault(buffer.size, []), buffer.number)
        if self.idle_bytes > self.cap or len(self._idle) > MOST_IDLE:
            most = max(MOST_IDLE, 4 * len(self._leased))
            if self.idle_bytes > self.cap or len(self._idle) > most:
                self._trim(self.cap, most * 3 // 4)

    def retry_if_out_of_memory(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call a method of the driver. If memory runs out, empty the pool and call it again."""
        try:
            return action(*arguments)
        except MemoryError:
            self.empty()
        try:
            return action(*arguments)
        except MemoryError as error:
            raise invalid(MemoryError, f"{error} {self.ledger.report()}") from None

    def invalidate(self, handles: Iterable[Any]) -> None:
        self.invalidated |= {buffer.handle for buffer in self._existing}.intersection(handles)

    def empty(self) -> None:
        self.collect()
        self._trim(0, 0)

    def _destroy(self, buffer: Buffer) -> None:
        self._existing.remove(buffer)
        self.driver.destroy_buffer(buffer.handle)

    def _trim(self, most_bytes: int, most_buffers: int) -> None:
        self._flush()  # submitting work that uses a destroyed buffer aborts the process
        while self._idle and (self.idle_bytes > most_bytes or len(self._idle) > most_buffers):
            _, buffer = self._idle.popitem(last=False)
            self.idle_bytes -= buffer.size
            self._destroy(buffer)
