"""How much work goes into a submission, and how much may be queued.

macOS kills a command buffer that runs for a few hundred milliseconds, and Windows resets a GPU after two seconds. Yet
a fast GPU needs large dispatches. So work is estimated in multiply-adds, and turned into time by the device's speed,
which is measured whenever the host waits for it anyway.
"""

import collections
import time
from collections.abc import Hashable
from typing import NamedTuple

from tensorweft.engine.cache import BoundedCache

SUBMISSION_SECONDS = 0.025
"""A longer dispatch is cut into pieces of this length. An estimate may be half the truth before one takes 50 ms."""
BATCH_SECONDS = 0.004
"""A batch is submitted once it holds this much work, so that the GPU is busy while Python builds the next."""
QUEUE_SECONDS, QUEUE_SUBMISSIONS = 0.25, 64
"""The host waits once either is queued. That bounds memory, and how long the GPU keeps working after Ctrl-C."""

SLOWEST = 2**28 / SUBMISSION_SECONDS
"""Our guess for a weak phone's GPU, in multiply-adds a second.

Every GPU starts at this speed, and none is ever taken to be slower, so small work is never cut.
"""

WORK_PER_BYTE = 6
"""The multiply-adds that a GPU does in the time that it moves a byte."""

_MOST_SLOWDOWN = 4  # from one measurement, since a compiler or another program may have delayed it
_MOST_OWN_SPEEDS = 1024
_DISPATCH_SECONDS = 5e-6
_CLOCK_TICK = 1e-3  # Firefox and Safari round their clocks to this
_INVOCATION_SPEED = 2e8  # multiply-adds a second. GPUs differ in how many invocations run at once, and little in this.


class Cost(NamedTuple):
    """An estimate of what a dispatch costs."""

    work: int
    """In multiply-adds or their equivalent. Where it is uncertain, it errs on the high side."""
    certain_work: int
    """The part that is no guess. Only that measures the speed, so that a high guess cannot make the GPU look fast."""
    latency: float
    """The seconds that it takes however few its workgroups are, and however many the GPU runs at once."""
    nbytes: int
    is_output_new: bool
    """Whether Ctrl-C may abandon it half done, since no tensor has its output yet."""

    @staticmethod
    def of(invocations: int, each: int, nbytes: int, counted: int | None = None, is_output_new: bool = False) -> "Cost":
        """`each` is the work of one invocation, of which `counted` is certain.

        With no `counted`, the certain work is that of moving `nbytes`. It is capped at the total, because a lookup
        touches little of its table.
        """
        work = max(invocations * each, 1)
        certain_work = min(work, WORK_PER_BYTE * nbytes) if counted is None else invocations * counted
        return Cost(work, certain_work, _DISPATCH_SECONDS + each / _INVOCATION_SPEED, nbytes, is_output_new)

    def piece(self, start: int, stop: int, groups: int) -> "Cost":
        """The cost of the workgroups from `start` to `stop`, out of `groups`."""
        work, certain_work, nbytes = (
            each * stop // groups - each * start // groups for each in (self.work, self.certain_work, self.nbytes)
        )
        return Cost(work, certain_work, self.latency, nbytes, self.is_output_new)


class Backlog:
    """What was submitted since the host last began to wait."""

    def __init__(self) -> None:
        self.submissions = self.certain_work = 0
        self.began = self.seconds = self.longest = 0.0
        self.cut_work = collections.Counter[Hashable]()
        """The work of each launch that was large enough to be cut."""

    def add(self, seconds: float, certain_work: int) -> None:
        if not self.submissions:
            self.began = time.perf_counter()
        self.submissions += 1
        self.certain_work += certain_work
        self.seconds += seconds
        self.longest = max(self.longest, seconds)

    @property
    def is_full(self) -> bool:
        return self.seconds >= QUEUE_SECONDS or self.submissions >= QUEUE_SUBMISSIONS


class Pacer:
    """Estimates a GPU's speed, in multiply-adds a second."""

    def __init__(self) -> None:
        self.speed = SLOWEST
        self._own_speeds: BoundedCache[float] = BoundedCache(_MOST_OWN_SPEEDS)

    def speed_of(self, launch: Hashable) -> float:
        """The speed for one launch. If its work was guessed, it says nothing of the GPU, but has a speed of its own."""
        return max(self.speed, self._own_speeds.get(launch, 0))

    def measure(self, backlog: Backlog, waiting_since: float | None) -> None:
        """Update the speeds from `backlog`, which has just finished.

        The GPU took at most the time since the first submission, and that bound can only raise a speed. It took at
        least the time since `waiting_since`, if the host has done nothing but wait, and that bound can only lower one.
        """
        if not backlog.seconds:
            return
        now = time.perf_counter()
        slowdown = 0 if waiting_since is None else (now - waiting_since) / backlog.seconds
        if slowdown * backlog.longest > 2 * SUBMISSION_SECONDS:
            self.speed /= min(slowdown, _MOST_SLOWDOWN)
            self._own_speeds.clear()
        elapsed = now - backlog.began + _CLOCK_TICK
        self.speed = max(self.speed, backlog.certain_work / elapsed, SLOWEST)
        for launch, work in backlog.cut_work.items():
            self._own_speeds.keep(launch, max(self._own_speeds.get(launch, 0), work / elapsed))
