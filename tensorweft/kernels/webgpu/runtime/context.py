"""The state of one GPU: its pool, its open batch, its caches, and the lock over them."""

import functools
import itertools
import math
import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from tensorweft.engine.backends.memory import Ledger, MemoryInfo
from tensorweft.engine.cache import BoundedCache
from tensorweft.engine.errors import invalid, prefix_error
from tensorweft.engine.profiling.profile import running_profiles
from tensorweft.kernels.webgpu.device.driver import (
    ALIGNMENT,
    UNIFORM_ARENA,
    UNIFORM_BLOCK,
    Bytes,
    CompilationMessage,
    Dispatch,
    Driver,
    DroppedWorkError,
    Limits,
    Readback,
)
from tensorweft.kernels.webgpu.device.weak import WeakMembers
from tensorweft.kernels.webgpu.runtime import status
from tensorweft.kernels.webgpu.runtime.pacing import BATCH_SECONDS, SUBMISSION_SECONDS, Backlog, Cost, Pacer
from tensorweft.kernels.webgpu.runtime.pool import Buffer, Lease, Pool
from tensorweft.kernels.webgpu.runtime.status import CheckedReadback, Failures, StatusTracker
from tensorweft.kernels.webgpu.runtime.timestamps import BatchClock, Label, report
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

BATCH_DISPATCHES = UNIFORM_ARENA // UNIFORM_BLOCK
_BATCH_UPLOAD_BYTES = 16 * 2**20  # the driver holds a copy of each upload until the next submission
_LARGEST_TIMED_READ = 2**20  # bytes. The time of a larger read says too little about the work before it.


class Bindings(NamedTuple):
    """How a pipeline's storage bindings are filled from a list of buffers."""

    writable: tuple[bool, ...]
    starts: tuple[tuple[int, int], ...]
    """For each binding, an index into the list and a byte offset."""
    key: str
    """A cache key. It is a string because a string remembers its hash."""
    written: tuple[int, ...]
    """The indices of the buffers that are written."""

    @staticmethod
    def of(writable: tuple[bool, ...], starts: tuple[tuple[int, int], ...]) -> "Bindings":
        written = {index for index, _ in itertools.compress(starts, writable)}
        return Bindings(writable, starts, repr((writable, starts)), tuple(written))


class DispatchList:
    """Recorded dispatches that are appended to a batch together. Each of their fields is a list of its own."""

    def __init__(self) -> None:
        self.pipelines: list[Any] = []
        self.bindings: list[tuple[Bindings, list[int]]] = []
        self.written: set[int] = set()
        self.offsets: list[int] = []
        self.groups: list[int] = []
        self.costs: list[Cost] = []
        self.records: list[tuple[Label | None, int]] = []
        self.work = self.certain_work = self.most_groups = 0
        self.latency = 0.0

    def add(
        self,
        pipeline: Any,
        bindings: Bindings,
        buffers: list[int],
        offset: int,
        groups: int,
        cost: Cost,
        label: Label | None,
    ) -> None:
        """`buffers` are indices into the buffers that `replay` is given, and `offset` is one into its uniforms."""
        self.pipelines.append(pipeline)
        self.bindings.append((bindings, buffers))
        self.written.update(buffers[index] for index in bindings.written)
        self.offsets.append(offset)
        self.groups.append(groups)
        self.costs.append(cost)
        self.records.append((label, cost.nbytes))
        self.most_groups = max(self.most_groups, groups)
        self.work += cost.work
        self.certain_work += cost.certain_work
        self.latency += cost.latency


class KernelContext(Protocol):
    """All that a kernel needs of a GPU. `GpuContext` runs the work, and jit's `Recorder` only lists it."""

    limits: Limits
    extensions: dict[str, str]
    tuning: Tuning
    largest_buffer: int
    """In bytes."""
    lock: Any
    plans: BoundedCache[Any]
    """What the launcher has worked out for each program and set of layouts. Hold the lock to add an entry."""

    def allocate(self, nbytes: int) -> Any:
        """Storage for dispatches to write. Its `buffer` is what `dispatch` takes."""

    def upload(self, data: Bytes) -> Any:
        """Storage that holds `data`."""

    def status(self, failures: Failures) -> Any:
        """The storage of the status words, for assertions with these failures."""

    def pipeline(self, source: str, writable: tuple[bool, ...]) -> Any:
        """What `dispatch` takes for this shader."""

    def check_compiles(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> None:
        """Raise if a custom kernel's shader does not compile."""

    def dispatch(
        self,
        pipeline: Any,
        bindings: Bindings,
        buffers: Sequence[Any],
        uniforms: bytes,
        groups: int,
        cost: Cost,
        constants: Sequence[Any] = (),
    ) -> None:
        """Run `groups` workgroups of a pipeline, after all earlier dispatches."""


class GpuContext:
    """An open GPU. It is a `KernelContext`, and also submits, reads, replays and recovers."""

    def __init__(self, driver: Driver, ledger: Ledger, tuning: Tuning) -> None:
        self.driver = driver
        self.limits = driver.limits._replace(binding_size=driver.limits.binding_size // ALIGNMENT * ALIGNMENT)
        self.extensions = driver.extensions
        self.tuning = tuning
        self.lock: Any = threading.RLock()
        self.pool = Pool(driver, ledger, self.flush)
        self.largest_buffer = self.pool.largest
        self.statuses = StatusTracker(self.pool, self.lock)
        self.plans: BoundedCache[Any] = BoundedCache(8192)
        self._pipelines: BoundedCache[Any] = BoundedCache(2048)
        self._bind_groups: BoundedCache[Any] = BoundedCache(16384)
        self._bind_group_lists: BoundedCache[Any] = BoundedCache(1024)
        self.epoch = 0
        """Goes up after a failure or a change of tuning. jit then records its dispatches again."""
        self._batch: list[Dispatch] = []
        self._batch_number = 0
        self._uniforms = bytearray()
        self._uniform_offsets: dict[bytes, int] = {}
        self._sure_work = self._uploaded = 0
        self._seconds = 0.0
        self.pacer = Pacer()
        self._groups_queued = 0
        self._backlog = Backlog()
        self._measured_reads: WeakMembers[_MeasuredReadback] = WeakMembers()
        self._clock: BatchClock | None = None
        _CONTEXTS.add(self)

    def allocate(self, nbytes: int) -> Lease:
        """A buffer for dispatches to write. Earlier ones in the open batch may still read it, since they run first."""
        with self.lock:
            return self.pool.lease(nbytes)

    def upload(self, data: Bytes) -> Lease:
        """A buffer that holds `data`. The write runs before the open batch, so it gets a buffer that is not in that."""
        padded = np.concatenate([data, np.zeros(-len(data) % 4, np.uint8)]) if len(data) % 4 else data
        with self.lock:
            if self._uploaded + len(data) > _BATCH_UPLOAD_BYTES:
                self.flush()
            if self._backlog.is_full:
                self._drain()
            lease = self.pool.lease(len(data), unused_by=self._batch_number)
            self.pool.retry_if_out_of_memory(self.driver.write_buffer, lease.buffer.handle, padded)
            self._uploaded += lease.buffer.size
            return lease

    def status(self, failures: Failures) -> Lease:
        """The caller's status words, for assertions with these failures. Hold the lock until they are queued."""
        return self.statuses.lease(failures, self._cleared_words)

    def _cleared_words(self) -> Lease:
        # They belong to no tensor, so they count as 0 bytes.
        lease = self.pool.lease(0, unused_by=self._batch_number, capacity=status.SIZE)
        self.pool.retry_if_out_of_memory(self.driver.write_buffer, lease.buffer.handle, np.zeros(status.SIZE, np.uint8))
        return lease

    def start_read(self, buffer: Buffer, offset: int, size: int) -> Readback:
        """Submit the open batch, and start to copy some bytes to the host.

        The readback raises for a failed assertion, if that is the caller's or `buffer` depends on it.
        """
        with self.lock:
            statuses = self.statuses.close_for_read(buffer) if self.statuses.pending else []
            words = [(each.lease.buffer.handle, 0, status.SIZE) for each in statuses if each.lease]
            try:
                self.flush()
                readback = self.pool.retry_if_out_of_memory(
                    self.driver.read_buffer, self.valid_handle(buffer), offset, size, *words
                )
            except (MemoryError, RuntimeError) as error:
                prefix_error(error, "read")
                raise
            if not self._measured_reads:  # overlapping reads, as of a page's tasks, do not hold the host back
                readback = _MeasuredReadback(self.pacer, readback, self._take_backlog(), size)
                self._measured_reads.add(readback)
            return CheckedReadback(readback, functools.partial(self.statuses.check, statuses)) if statuses else readback

    def _take_backlog(self) -> Backlog:
        backlog, self._backlog = self._backlog, Backlog()
        return backlog

    def _drain(self) -> None:
        """Wait until the GPU has finished all work."""
        self.flush()
        since = time.perf_counter()
        try:
            has_waited = self.driver.drain()
        except DroppedWorkError as dropped:
            raise self.recover(dropped) from None
        backlog = self._take_backlog()
        if has_waited:
            self.pacer.measure(backlog, since)

    def valid_handle(self, buffer: Buffer) -> Any:
        """The handle of a buffer. Raises if a GPU error has invalidated its contents."""
        if buffer.handle in self.pool.invalidated:
            raise invalid(RuntimeError, "a tensor was lost to an earlier GPU error. Compute it again.")
        return buffer.handle

    def recover(self, dropped: DroppedWorkError) -> Exception:
        """Invalidate the buffers that dropped work may have affected, and return the error to raise."""
        kind, message = dropped.args
        with self.lock:
            self.pool.empty()
            self.pool.invalidate(self.driver.acknowledge_failure())
            self.statuses.drop_invalidated()
            self._take_backlog()
            self._bind_groups.clear()  # so that each buffer is checked again
            self._bind_group_lists.clear()
            self.epoch += 1
            if kind is not MemoryError:  # a pipeline may be what failed
                self._pipelines.clear()
                self.plans.clear()
            else:
                message += f" {self.pool.ledger.report()}"
        error: Exception = invalid(kind, message, "read")
        return error

    def retune(self, tuning: Tuning) -> None:
        """Use other kernel variants from now on, in what `jit` has recorded too."""
        with self.lock:
            self.tuning = tuning
            self.plans.clear()
            self.epoch += 1

    def pipeline(self, source: str, writable: tuple[bool, ...]) -> Any:
        with self.lock:
            if source not in self._pipelines:
                self._pipelines.keep(source, self.driver.compile(source, writable))
                for profile in running_profiles():
                    profile.compiles += 1
            return self._pipelines[source]

    def check_compiles(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> None:
        """Raise if a custom kernel's shader does not compile. Call it with no lock held, since a browser may wait."""
        if not self.plans.get(source):
            with self.lock:
                self.flush()  # so that an error which is reported late does not invalidate the work so far
                wait_for_result = self.driver.diagnose(source, writable, explain)
            if problem := wait_for_result():
                raise invalid(ValueError, explain(problem))
            with self.lock:
                self.plans.keep(source, True)

    def dispatch(
        self,
        pipeline: Any,
        bindings: Bindings,
        buffers: Sequence[Buffer],
        uniforms: bytes,
        groups: int,
        cost: Cost,
        constants: Sequence[Any] = (),
        label: Label | None = None,
    ) -> None:
        """Append a dispatch to the open batch.

        One that has too many workgroups, or would take too long, is cut into pieces. So the uniforms begin with a zero,
        which each piece replaces by the number of its first workgroup. The bits of `constants` follow the uniforms.
        """
        for each in constants:
            uniforms += each.bits
        with self.lock:
            if self._backlog.is_full:
                self._drain()
            if self.statuses.pending:
                self.statuses.propagate(buffers, bindings.written)
            seconds = cost.work / self.pacer.speed
            if seconds <= SUBMISSION_SECONDS and groups <= self.limits.workgroups:
                return self._append(pipeline, bindings, buffers, uniforms, groups, cost, seconds, label)
            launch, before = (pipeline, cost), self._groups_queued

            def append_pieces(may_wait: bool) -> None:
                while (start := self._groups_queued - before) < groups:
                    if self._backlog.is_full and may_wait:
                        self._drain()
                    rest, speed = groups - start, self.pacer.speed_of(launch)
                    pieces = max(cost.work * rest / groups / speed / SUBMISSION_SECONDS, rest / self.limits.workgroups)
                    count = max(rest // math.ceil(pieces), 1)
                    piece, its_uniforms = (
                        cost.piece(start, start + count, groups),
                        struct.pack("<I", start) + uniforms[4:],
                    )
                    self._backlog.cut_work[launch] += piece.work
                    self._append(pipeline, bindings, buffers, its_uniforms, count, piece, piece.work / speed, label)

            try:
                append_pieces(may_wait=True)
            except KeyboardInterrupt:
                if not cost.is_output_new:  # else a tensor would be left half written
                    append_pieces(may_wait=False)
                raise

    def _append(
        self,
        pipeline: Any,
        bindings: Bindings,
        buffers: Sequence[Buffer],
        uniforms: bytes,
        groups: int,
        cost: Cost,
        seconds: float,
        label: Label | None,
    ) -> None:
        group = self._bind_groups.get((bindings.key, *buffers)) or self._bind(bindings, buffers)
        offset = self._uniform_offsets.get(uniforms)
        if offset is None:
            offset = len(self._uniforms)
            self._uniforms += uniforms + bytes(-len(uniforms) % ALIGNMENT)
            self._uniform_offsets[uniforms] = offset
        for buffer in buffers:
            buffer.batch = self._batch_number
        self._batch += [(pipeline, group, offset, groups)]  # not a call, so Ctrl-C cannot come before the next line
        self._groups_queued += groups
        _, certain_work, latency, nbytes, _ = cost
        self._seconds += seconds + latency
        self._sure_work += certain_work
        if running_profiles():
            report(self._open_clock, len(self._batch) - 1, [(label, nbytes)])
        if len(self._batch) >= BATCH_DISPATCHES or self._seconds >= BATCH_SECONDS:
            self.flush()

    def replay(self, dispatches: DispatchList, buffers: list[Buffer], uniforms: bytes) -> None:
        """Append many dispatches at once. Hold the lock."""
        if self._backlog.is_full:
            self._drain()
        seconds = dispatches.work / self.pacer.speed + dispatches.latency
        if seconds > SUBMISSION_SECONDS or dispatches.most_groups > self.limits.workgroups:
            return self._replay_singly(dispatches, buffers, uniforms)
        if self.statuses.pending:
            self.statuses.propagate(buffers, dispatches.written)
        groups = self._bind_group_lists.get(key := (dispatches, *buffers))
        if groups is None:
            chosen = [(bindings, [buffers[i] for i in indices]) for bindings, indices in dispatches.bindings]
            groups = [self._bind_groups.get((each.key, *its)) or self._bind(each, its) for each, its in chosen]
            self._bind_group_lists.keep(key, groups)
        if len(self._uniforms) + len(uniforms) > UNIFORM_ARENA:
            self.flush()
        start = self._uniform_offsets.get(uniforms)
        if start is None:
            start = len(self._uniforms)
            self._uniforms += uniforms
            self._uniform_offsets[uniforms] = start
        for buffer in buffers:
            buffer.batch = self._batch_number
        self._batch += zip(
            dispatches.pipelines, groups, map(start.__add__, dispatches.offsets), dispatches.groups, strict=True
        )
        self._seconds += seconds
        self._sure_work += dispatches.certain_work
        if running_profiles():
            report(self._open_clock, len(self._batch) - len(groups), dispatches.records)
        if len(self._batch) >= BATCH_DISPATCHES or self._seconds >= BATCH_SECONDS:
            self.flush()

    def _replay_singly(self, dispatches: DispatchList, buffers: list[Buffer], uniforms: bytes) -> None:
        """Replay dispatches one by one, so that they can be cut. Python's time is then small beside the GPU's."""
        bounds = itertools.pairwise([*dispatches.offsets, len(uniforms)])
        for pipeline, (bindings, indices), (start, stop), groups, cost, (label, _) in zip(
            dispatches.pipelines,
            dispatches.bindings,
            bounds,
            dispatches.groups,
            dispatches.costs,
            dispatches.records,
            strict=True,
        ):
            self.dispatch(
                pipeline, bindings, [buffers[i] for i in indices], uniforms[start:stop], groups, cost, (), label
            )

    def _open_clock(self) -> BatchClock | None:
        """The clock of the open batch. Asking for it makes the batch record timestamps."""
        if self._clock is None and self.driver.has_timestamps:
            self._clock = BatchClock(self.driver, self.flush)
        return self._clock

    def _bind(self, bindings: Bindings, buffers: Sequence[Buffer]) -> Any:
        most = self.limits.binding_size
        handles = list(map(self.valid_handle, buffers))
        ranges = [(handles[i], start, min(most, buffers[i].size - start)) for i, start in bindings.starts]
        return self._bind_groups.keep((bindings.key, *buffers), self.driver.bind(bindings.writable, ranges))

    def flush(self) -> None:
        """Submit the open batch."""
        with self.lock:
            if self._batch or self._uploaded:
                self._backlog.add(self._seconds, self._sure_work)
                self._seconds, self._sure_work = 0.0, 0
                try:
                    if clock := self._clock:
                        clock.submitted = time.perf_counter()
                        clock.timestamps = self.driver.submit_timed(self._batch, self._uniforms)
                    else:
                        self.driver.submit(self._batch, self._uniforms)
                finally:
                    if not self._batch:  # after Ctrl-C the batch is either queued, and empty, or untouched
                        self._uniforms, self._uniform_offsets, self._clock = bytearray(), {}, None
                        self._batch_number += 1
                        self._uploaded = 0

    @property
    def forked(self) -> bool:
        return isinstance(self.lock, _ForkedLock)

    def memory(self) -> MemoryInfo:
        with self.lock:
            self.pool.collect()
            return MemoryInfo(self.pool.ledger.live, self.pool.idle_bytes, self.pool.ledger.peak)


class _MeasuredReadback:
    """A readback that tells the pacer how long the work before it took."""

    def __init__(self, pacer: Pacer, readback: Readback, backlog: Backlog, size: int) -> None:
        self._pacer, self._readback, self._backlog, self._size = pacer, readback, backlog, size

    def wait(self) -> Bytes:
        since = time.perf_counter() if self._size <= _LARGEST_TIMED_READ else None
        data = self._readback.wait()
        self._pacer.measure(self._backlog, since)
        return data

    async def wait_async(self) -> Bytes:
        data = await self._readback.wait_async()
        self._pacer.measure(self._backlog, None)  # the wait is no measure, since other tasks ran during it
        return data


class _ForkedLock:
    """Replaces a GpuContext's lock in a forked child, where the driver's threads are gone and it would hang."""

    def __enter__(self) -> NoReturn:
        raise invalid(
            RuntimeError,
            f"a webgpu device works only in the process that opened it, and process {os.getpid()} is a fork. "
            "Start workers with multiprocessing's 'spawn' method, or use the 'cpu' backend in them.",
        )

    def __exit__(self, *error: object) -> None: ...


_CONTEXTS: WeakMembers[GpuContext] = WeakMembers()


def _disable_contexts() -> None:
    for context in _CONTEXTS:
        context.lock = _ForkedLock()
        context.driver.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_contexts)
