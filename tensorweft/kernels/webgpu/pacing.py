"""How much work goes into a submission, and how much may be queued.

macOS kills a command buffer that runs for a few hundred milliseconds, and Windows resets a GPU after two seconds. Yet
a fast GPU needs large dispatches. So work is estimated in multiply-adds, and turned into time by the device's speed,
which is measured whenever the host waits for it anyway.
"""

import time
from typing import NamedTuple

SUBMISSION_SECONDS = 0.025
"""What a dispatch is cut down to. Estimates may be out by a factor of two before a submission takes 50 ms."""
BATCH_SECONDS = 0.004
"""A batch is submitted once it holds so much, so that the GPU works while Python builds the next."""
QUEUE_SECONDS, QUEUE_SUBMISSIONS = 0.25, 64
"""With either queued, the host waits. That bounds memory, and the time that an interrupted program runs on."""

SLOWEST = 2**28 / SUBMISSION_SECONDS
"""Multiply-adds a second: our guess for a weak phone's GPU. Every device starts there, and none is taken for slower,
so small work is never cut."""

WORK_PER_BYTE = 6
"""The multiply-adds that a GPU does in the time that it moves a byte."""

_DISPATCH_SECONDS = 5e-6
_CLOCK_TICK = 1e-3  # Firefox and Safari round their clocks to this
_INVOCATION_SPEED = 2e8  # multiply-adds a second. GPUs differ in how many invocations run at once, and little in this.


class Cost(NamedTuple):
    """Of a dispatch."""

    work: int
    """In multiply-adds or their like. Where it is uncertain, it errs on the high side."""
    sure_work: int
    """The part that counts in measuring the speed, so that a high guess does not make the device look fast."""
    latency: float
    """The seconds that it takes however few its workgroups are, and however many the GPU runs at once."""
    nbytes: int
    can_pause: bool
    """Whether the host may wait between its parts, where Ctrl-C would leave the output half written."""

    @staticmethod
    def of(invocations: int, each: int, nbytes: int, counted: int | None = None, can_pause: bool = False) -> "Cost":
        """`each` is one invocation's work, of which `counted` is certain.

        With no count the bytes tell, as far as the work can reach them: a lookup touches little of its table.
        """
        work = max(invocations * each, 1)
        sure_work = min(work, WORK_PER_BYTE * nbytes) if counted is None else invocations * counted
        return Cost(work, sure_work, _DISPATCH_SECONDS + each / _INVOCATION_SPEED, nbytes, can_pause)

    def part(self, start: int, stop: int, groups: int) -> "Cost":
        """Of the workgroups from `start` to `stop`, among `groups`."""
        work, sure_work, nbytes = (
            each * stop // groups - each * start // groups for each in (self.work, self.sure_work, self.nbytes)
        )
        return Cost(work, sure_work, self.latency, nbytes, self.can_pause)


class Backlog:
    """What was submitted since the host last began to wait."""

    def __init__(self) -> None:
        self.submissions = self.sure_work = 0
        self.began = self.seconds = self.longest = 0.0

    def add(self, seconds: float, sure_work: int) -> None:
        if not self.submissions:
            self.began = time.perf_counter()
        self.submissions += 1
        self.sure_work += sure_work
        self.seconds += seconds
        self.longest = max(self.longest, seconds)

    @property
    def is_full(self) -> bool:
        return self.seconds >= QUEUE_SECONDS or self.submissions >= QUEUE_SUBMISSIONS


def measured_speed(speed: float, backlog: Backlog, waiting_since: float) -> float:
    """The speed to assume, now that `backlog` has finished.

    The GPU took at most the time since the first submission, and at least the time that the host has waited. The first
    bound can only raise the speed, and the second only lower it, so a host that is busy or idle misleads neither.
    """
    now = time.perf_counter()
    if not backlog.seconds:
        return speed
    slowdown = (now - waiting_since) / backlog.seconds
    if slowdown * backlog.longest > 2 * SUBMISSION_SECONDS:
        speed /= slowdown
    return max(speed, backlog.sure_work / (now - backlog.began + _CLOCK_TICK), SLOWEST)
