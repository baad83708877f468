"""Reporting dispatches, and the GPU's timestamps for them, to running profiles."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorweft.engine.profiling.profile import report_dispatches
from tensorweft.kernels.webgpu.device.driver import Timestamps


class Label(NamedTuple):
    """The kernels that were fused into a recorded dispatch. The dispatches of one call share one Label."""

    kernels: tuple[str, ...]
    scope: str


class BatchClock:
    """The timestamps of one batch. Asking for them submits the batch, if it is still open."""

    def __init__(self, device: object, flush: Callable[[], None]) -> None:
        self.device, self.submitted, self._flush = device, 0.0, flush
        self.timestamps: Timestamps | None = None

    def nanoseconds(self) -> Sequence[int] | None:
        if self.timestamps is None:
            self._flush()
        return self.timestamps() if self.timestamps else None


def report(clock: Callable[[], BatchClock | None], first: int, records: Sequence[tuple[Label | None, int]]) -> None:
    """Report dispatches that are in the open batch from position `first` on. Each record is a label and its bytes."""
    for _, group in itertools.groupby(records, lambda record: id(record[0])):
        (label, *_), sizes = zip(*group, strict=True)
        name, scope = ("+".join(label.kernels), label.scope) if label else (None, "")
        report_dispatches(sizes, clock, first, name=name, scope=scope)
        first += len(sizes)
