"""The timings of one kernel call, on the host and on the GPU."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tensorweft.engine.errors import SCOPE


class KernelTime(NamedTuple):
    """One call of a kernel. Under `jit` on a GPU it is one shader, named after the kernels that were fused into it."""

    name: str
    scope: str
    """The name scopes around it, such as ``"encoder/"``."""
    nbytes: int
    """Read and written, counting each element of each dispatch's operands once."""
    dispatches: int
    gpu_seconds: float | None
    """None if it was dispatched, but the GPU has given no timestamps."""
    host_seconds: float
    """The time in Python. For a decomposed kernel, that of its parts is left out."""


class Clock(Protocol):
    """The times of one batch of dispatches."""

    device: object
    """Equal for batches whose timestamps come from the same clock."""
    submitted: float
    """When the batch was submitted, on the host's clock."""

    def nanoseconds(self) -> Sequence[int] | None:
        """The start and end of each dispatch in turn, on the GPU's clock. It waits for them if it can."""


class Call:
    """The record of one kernel call, which becomes a KernelTime once the GPU has given its timestamps."""

    __slots__ = ("dispatches", "end", "inner", "name", "nbytes", "scope", "start", "thread")

    def __init__(self, name: str, scope: str = "") -> None:
        self.name, self.scope, self.thread = name, SCOPE.get() + scope, threading.get_ident()
        self.start = self.end = time.perf_counter()
        self.nbytes, self.inner = 0, 0.0
        self.dispatches: list[tuple[Clock | None, int]] = []

    def spans(self) -> list[tuple[Clock, int, int]] | None:
        """The start and end of each dispatch, if all are known."""
        known = [(clock, clock.nanoseconds(), 2 * i) for clock, i in self.dispatches if clock]
        spans = [(clock, times[at], max(times[at], times[at + 1])) for clock, times, at in known if times]
        return spans if len(spans) == len(self.dispatches) else None

    def summary(self) -> KernelTime:
        spans = self.spans()
        seconds = None if spans is None else sum(end - start for _, start, end in spans) / 1e9
        own = max(self.end - self.start - self.inner, 0.0)
        return KernelTime(self.name, self.scope, self.nbytes, len(self.dispatches), seconds, own)
