"""Telling profiles of dispatches, and of the GPU's timestamps for them."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorweft.engine.profiling.profile import report_dispatches
from tensorweft.kernels.webgpu.device.driver import Timestamps


class Label(NamedTuple):
    """What a dispatch that jit recorded stands for. Those of one call share the object."""

    kernels: tuple[str, ...]
    scope: str


class BatchClock:
    def __init__(self, device: object, flush: Callable[[], None]) -> None:
        self.device, self.submitted, self._flush = device, 0.0, flush
        self.timestamps: Timestamps | None = None

    def nanoseconds(self) -> Sequence[int] | None:
        if self.timestamps is None:
            self._flush()
        return self.timestamps() if self.timestamps else None


def report(clock: Callable[[], BatchClock | None], first: int, records: Sequence[tuple[Label | None, int]]) -> None:
    """For dispatches that join the open batch from its position `first` on, each with its bytes."""
    for _, group in itertools.groupby(records, lambda record: id(record[0])):
        (label, *_), sizes = zip(*group, strict=True)
        name, scope = ("+".join(label.kernels), label.scope) if label else (None, "")
        report_dispatches(sizes, clock, first, name=name, scope=scope)
        first += len(sizes)
