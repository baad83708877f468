"""`tw.profile`, and the functions through which the engine and the backends report to the running profiles."""

import contextlib
import copy
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import IO, Any

from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.profiling.calls import Call, Clock, KernelTime


class _StoppedClock:
    """The times that a Clock has given, without its device, so that they can be pickled."""

    def __init__(self, clock: Clock) -> None:
        self.device: object = hash(clock.device)
        self.submitted, self._times = clock.submitted, clock.nanoseconds()

    def nanoseconds(self) -> Sequence[int] | None:
        return self._times


class Profile:
    """What ran inside a `with tw.profile()` block. It prints as a table."""

    def __init__(self, timed: bool = True) -> None:
        self.kernels: list[str] = []
        """Kernel names, in order, each after its name scopes. A decomposed kernel is followed by its parts."""
        self.fallbacks: list[str] = []
        """The kernels that went to the CPU."""
        self.dispatches = 0
        """GPU dispatches."""
        self.compiles = 0
        """Shaders compiled."""
        self._timed, self._calls = timed, list[Call]()

    @property
    def times(self) -> list[KernelTime]:
        """Each call in order. This waits for the GPU to finish them."""
        return [call.summary() for call in self._calls]

    def table(self, rows: int | None = 30) -> str:
        """The totals of each kernel in each scope, longest first. Those beyond `rows` share a last line."""
        from tensorweft.engine.profiling.reports import table

        footer = f"{self.compiles} shaders compiled, {len(self.fallbacks)} fallbacks"
        return table(self.times, rows, footer) or repr(self)

    def save_trace(self, file: str | os.PathLike[str] | IO[str]) -> None:
        """Write a timeline of Python and the GPU as Chrome's trace events, which https://ui.perfetto.dev opens."""
        from tensorweft.engine.profiling.reports import save_trace

        save_trace(self._calls, file)

    def __getstate__(self) -> dict[str, object]:
        calls = list(map(copy.copy, self._calls))
        stopped = {clock: _StoppedClock(clock) for clock in {c for call in calls for c, _ in call.dispatches if c}}
        for call in calls:
            call.dispatches = [(clock and stopped[clock], i) for clock, i in call.dispatches]
        return {**vars(self), "_calls": calls}

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        counts = f"{len(self.kernels)} kernels, {self.dispatches} dispatches, {self.compiles} compiles"
        return f"<Profile: {counts}, {len(self.fallbacks)} fallbacks>"


PROFILES: ContextVar[tuple[Profile, ...]] = ContextVar("tensorweft_profiles", default=())
running_profiles = PROFILES.get
"""The profiles that are recording in this thread or task. A backend adds to their `dispatches` and `compiles`."""
CALL: ContextVar[Call | None] = ContextVar("tensorweft_call", default=None)


def is_timing() -> bool:
    return any(profile._timed for profile in PROFILES.get())


def _start_call(name: str, scope: str = "") -> Call:
    call = Call(name, scope)
    for profile in PROFILES.get():
        if profile._timed:
            profile._calls.append(call)
    return call


def report_dispatches(
    sizes: Sequence[int],
    clock: Callable[[], Clock | None] | None = None,
    first: int = 0,
    *,
    name: str | None = None,
    scope: str = "",
) -> None:
    """Tell the running profiles of some dispatches. `sizes` has the number of bytes that each reads and writes.

    They count towards the kernel that is running, or towards a row called `name`. If times are wanted, `clock` is
    called for the Clock of the batch that holds the dispatches, from position `first` on.
    """
    for profile in PROFILES.get():
        profile.dispatches += len(sizes)
    if is_timing():
        call = (None if name else CALL.get()) or _start_call(name or "Copy", scope)
        call.dispatches += [(clock() if clock else None, first + i) for i in range(len(sizes))]
        call.nbytes += sum(sizes)


def timed_call(name: str, function: Callable[..., Any], *args: Any) -> tuple[Any, Call]:
    """Call `function` as the kernel `name`. Returns its result, and the record of its timings."""
    outer, call = CALL.get(), _start_call(name)
    try:
        return call_with(CALL, call, function, *args), call
    finally:
        call.end = max(time.perf_counter(), math.nextafter(call.start, math.inf))  # a browser's clock is coarse
        if outer:
            outer.inner += call.end - call.start


@contextlib.contextmanager
def profile(*, timed: bool = True) -> Iterator[Profile]:
    """Record what this thread or task runs. Profiles may nest.

    Timing slows small kernels down, and takes memory for each call. With ``timed=False`` they are only listed.

    >>> x = tw.ones(3)
    >>> with tw.profile() as p:
    ...     y = tw.exp(x + x)
    >>> p.kernels, p.fallbacks
    (['Add', 'Exp'], [])
    >>> [each.nbytes for each in p.times if each.name == "Exp"]
    [24]
    """
    record = Profile(timed)
    token = PROFILES.set((*PROFILES.get(), record))
    try:
        yield record
    finally:
        PROFILES.reset(token)
