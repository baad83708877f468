"""Status words, in which shaders report bad data for a later read to raise.

Each thread and each asyncio task has its own, so that its failure is not raised in another's work. That other work may
use its results, though. So a buffer that is written after an assertion remembers the assertion's status until that has
been read, and whoever computes on such a buffer inherits the status.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorweft.engine.deferred_errors import IS_IN_REPR, Failure
from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.device.driver import Bytes, Readback
from tensorweft.kernels.webgpu.device.weak import WeakKeys
from tensorweft.kernels.webgpu.runtime.pool import Buffer, Lease, Pool

WORDS = 4
"""One word says whether an assertion has failed, one holds its number, and two hold the bad element."""
SIZE = 4 * WORDS

Failures: TypeAlias = Mapping[int, tuple[Failure, DType]]
"""Maps each assertion's number to its failure and the dtype of its elements."""

_MOST_SPARE = 16
_NONE: frozenset[Any] = frozenset()


class Status:
    """The words for one thread's or task's assertions between two reads."""

    __slots__ = ("__weakref__", "failures", "is_open", "lease", "task", "thread")

    def __init__(self, lease: Lease, task: Any) -> None:
        self.lease: Lease | None = lease
        """None once the outcome is known."""
        self.task, self.thread = task and weakref.ref(task), threading.get_ident()
        self.failures: dict[int, tuple[Failure, DType]] = {}
        self.is_open = True

    def error(self, words: Bytes) -> Exception | None:
        has_failed, number = words[:8].view(np.uint32).tolist()
        if not has_failed or number not in self.failures:  # a driver that runs nothing returns garbage
            return None
        failure, dtype = self.failures[number]
        return failure.error(words[8:].view(dtype._stored)[0], is_late=True)


class _Caller:
    """One thread or task: the status that its assertions write, and all those that its work depends on."""

    __slots__ = ("depends_on", "status")

    def __init__(self) -> None:
        self.status: Status | None = None
        self.depends_on: frozenset[Status] = frozenset()


class _ThreadCaller(threading.local):
    def __init__(self) -> None:
        self.caller = _Caller()


def _current_task() -> Any:
    asyncio: Any = sys.modules.get("asyncio")  # slow to import, and loaded by whoever has tasks
    loop = hasattr(asyncio, "current_task") and asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def _unresolved(statuses: Iterable[Status]) -> frozenset[Status]:
    return frozenset([status for status in statuses if status.lease])


class StatusTracker:
    """Keeps track of the statuses of one GPU. Use it under the GpuContext's lock."""

    def __init__(self, pool: Pool, lock: Any) -> None:
        self.pending: set[weakref.ref[Status]] = set()
        """The statuses that have not been read yet. While there is none, dispatches and reads skip the tracker."""
        self._pool, self._lock = pool, lock
        self._of_thread = _ThreadCaller()
        self._of_tasks: WeakKeys[Any, _Caller] = WeakKeys()
        self._spare: list[Lease] = []

    def _caller(self) -> _Caller:
        if (task := _current_task()) is None:
            return self._of_thread.caller
        return self._of_tasks.get(task) or self._of_tasks.setdefault(task, _Caller())

    def lease(self, failures: Failures, cleared: Callable[[], Lease]) -> Lease:
        """The caller's words, for assertions that it is about to queue. `cleared` makes new ones."""
        caller = self._caller()
        status = caller.status
        if not (status and status.is_open and status.lease):
            status = Status(self._spare.pop() if self._spare else cleared(), _current_task())
            self.pending.add(weakref.ref(status, self.pending.discard))
            caller.depends_on, caller.status = _unresolved([*caller.depends_on, status]), status
        status.failures.update(failures)
        assert status.lease
        return status.lease

    def propagate(self, buffers: Sequence[Buffer], written: Iterable[int]) -> None:
        """Pass the statuses of a dispatch's buffers to the caller, and the caller's to the buffers at `written`."""
        caller = self._caller()
        own = seen = caller.depends_on
        for buffer in buffers:
            if (theirs := buffer.depends_on) and theirs is not own and theirs is not seen:
                seen = theirs  # most of a replay's buffers share one set
                buffer.depends_on = theirs = _unresolved(theirs)
                if not theirs <= own:
                    caller.depends_on = own = _unresolved(own | theirs)
        for position in written:
            buffers[position].depends_on = own
        if (status := caller.status) and status.lease:  # or its own buffer would keep an abandoned status alive
            status.lease.buffer.depends_on = _NONE

    def close_for_read(self, buffer: Buffer) -> list[Status]:
        """The statuses that a read of `buffer` must bring back. Later assertions write to new ones."""
        statuses = list(_unresolved(self._caller().depends_on | buffer.depends_on))
        for status in statuses:
            status.is_open = False
        return statuses

    def inherit_from_thread(self) -> None:
        """Make the caller depend on every status of its thread, except those of tasks that are still running."""
        caller, thread = self._caller(), threading.get_ident()
        for status in self._alive():
            task = status.task() if status.task else None
            if status.thread == thread and (task is None or task.done()):
                caller.depends_on |= {status}

    def drop_invalidated(self) -> None:
        """Forget the statuses whose buffers a GPU error has invalidated."""
        self._spare.clear()
        for status in self._alive():
            if status.lease and status.lease.buffer.handle in self._pool.invalidated:
                self._resolve(status, is_clear=False)

    def _alive(self) -> list[Status]:
        return [status for each in list(self.pending) if (status := each())]

    def _resolve(self, status: Status, is_clear: bool) -> None:
        lease, status.lease = status.lease, None
        self.pending.discard(weakref.ref(status))
        if lease and is_clear and len(self._spare) < _MOST_SPARE:
            self._spare.append(lease)

    def check(self, statuses: list[Status], data: Bytes) -> Bytes:
        """Raise the first failure in the status words at the end of `data`, or return the bytes before them.

        Any other failure stays pending, until a result that depends on it is read.
        """
        size, first = len(data) - SIZE * len(statuses), None
        with self._lock:
            for at, status in zip(range(size, len(data), SIZE), statuses, strict=True):
                error = status.error(data[at : at + SIZE])
                if not (error and (first or IS_IN_REPR.get())):
                    self._resolve(status, is_clear=not error)
                first = first or error
            caller = self._caller()
            caller.depends_on = caller.depends_on.difference(statuses)
        try:
            if first:
                raise first
        finally:
            first = error = None  # or this frame and the traceback would form a cycle that holds the caller's tensors
        return data[:size]


class CheckedReadback:
    """A readback whose bytes end in status words, which it checks and removes."""

    def __init__(self, readback: Readback, check: Callable[[Bytes], Bytes]) -> None:
        self._readback, self._check = readback, check

    def wait(self) -> Bytes:
        return self._check(self._readback.wait())

    async def wait_async(self) -> Bytes:
        return self._check(await self._readback.wait_async())
