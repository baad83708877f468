"""Timestamps of native batches, in one query set.

macOS 26 gives zeros for a query that is resolved before its command buffer has finished. So batches fill the set one
after another, and are resolved together once it is full or a time is asked for.
"""

import threading
from collections.abc import Callable

from tensorweft.kernels.webgpu.device.driver import MOST_TIMESTAMPS, Timestamps


class QuerySlots:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._latest = 0
        self._unresolved: list[tuple[int, int, list[int]]] = []

    def record(self, count: int, submit: Callable[[int], None], resolve: Callable[[int], list[int]]) -> Timestamps:
        """Reserve `count` slots, and call `submit` with the first, to run a batch that writes them.

        ``resolve(n)`` must wait for all submitted work, and return the nanoseconds in the first n slots.
        """
        times: list[int] = []
        with self._lock:
            if self._used + count > MOST_TIMESTAMPS:
                self._collect(resolve(self._used))
            first = self._used
            submit(first)
            self._unresolved.append((first, first + count, times))

        def timestamps() -> list[int] | None:
            with self._lock:
                if any(its is times for *_, its in self._unresolved):
                    self._collect(resolve(self._used))
            return times or None

        return timestamps

    @property
    def _used(self) -> int:
        return self._unresolved[-1][1] if self._unresolved else 0

    def _collect(self, resolved: list[int]) -> None:
        """Hand each batch its times. One that has a zero, or a time from an earlier use of its slots, gets none."""
        for start, stop, times in self._unresolved:
            its = resolved[start:stop]
            if all(self._latest < began <= ended for began, ended in zip(its[::2], its[1::2], strict=True)):
                times[:] = its
        self._latest = max([self._latest, *(max(times) for *_, times in self._unresolved if times)])
        self._unresolved.clear()
