"""Noticing that a native batch did not run.

When Metal kills a command buffer, wgpu goes on as if it had finished. So each pass ends with a dispatch that increments
a counter. A batch counts as finished once all its passes and all earlier batches have, and every read brings that count
back.
"""

import collections
import threading
from collections.abc import Sequence
from typing import Any

from tensorweft.kernels.webgpu.device.driver import DroppedWorkError

COUNTING = """
struct Count { batches: u32, passes: u32 }

@group(0) @binding(0) var<uniform> submitted: Count;
@group(0) @binding(1) var<storage, read_write> finished: Count;

@compute @workgroup_size(1)
fn main() {
  finished.passes++;
  if (finished.batches + 1u == submitted.batches && finished.passes == submitted.passes) {
    finished = Count(submitted.batches, 0u);
  }
}
"""

_MESSAGE = (
    "the GPU did not finish some work: the system stops a shader that runs too long, or faults. Tensors made or "
    "changed since then are lost, and older ones are intact. Compute them again, in smaller parts."
)


class BatchTracker:
    """Remembers which buffers each batch writes, until it is known to have run. Batches are numbered from 1."""

    def __init__(self) -> None:
        self.submitted = 0
        self._writes: collections.deque[tuple[int, Sequence[Sequence[Any]]]] = collections.deque()
        self._first_dropped: int | None = None
        self._acknowledged = 0
        self._lock = threading.RLock()  # reads end in any thread

    def record_writes(self, buffers: Sequence[Sequence[Any]]) -> None:
        """Record the buffers that the next batch writes, as a list for each dispatch."""
        with self._lock:
            self._writes.append((self.submitted + 1, buffers))

    def check(self, finished: int, expected: int) -> None:
        """Raise unless `finished`, the GPU's 32-bit count, shows that all `expected` batches ran."""
        missing = (expected - finished) % 2**32
        with self._lock:
            if not missing:
                while self._writes and self._writes[0][0] <= expected:
                    self._writes.popleft()
                return
            if expected > self._acknowledged:
                self._first_dropped = min(expected - missing + 1, self._first_dropped or expected)
        raise DroppedWorkError(RuntimeError, _MESSAGE)

    def acknowledge_failure(self) -> list[Any] | None:
        """The buffers written since the first dropped batch. None if another read has dealt with it."""
        with self._lock:
            if (first := self._first_dropped) is None:
                return None
            invalidated = [each for number, lists in self._writes if number >= first for its in lists for each in its]
            self._writes.clear()
            self._first_dropped, self._acknowledged = None, self.submitted
            return invalidated
