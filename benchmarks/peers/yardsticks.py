"""Reference times for a workload: at the adapter's peak rates, and at the FLOP rate of a workload of aligned sizes."""

import functools
import timeit
from collections.abc import Callable

from benchmarks.peers import ours
from benchmarks.peers.workloads import ALIGNED, BY_NAME, ROOFLINE, Workload
from tensorweft.measuring.timing import PeakMeter, gpu_of


@functools.cache
def peak_meter() -> PeakMeter:
    return PeakMeter(gpu_of("webgpu"), rounds=15)


def prepare(workload: Workload, written: int) -> dict[str, Callable[[], float]]:
    """For each yardstick that applies, a function that measures its seconds. `written` is the result's bytes."""
    found, amounts = {}, (workload.flops, workload.bytes_read, written, workload.exponentials)
    if workload.flops or workload.is_memory_bound:
        peak_meter()
        found[ROOFLINE] = lambda: peak_meter().remeasure().least_seconds(*amounts)
    if like := BY_NAME.get(workload.like):
        (run := ours.prepare(like, "", str))()
        found[ALIGNED] = lambda: timeit.timeit(run, number=1) * workload.flops / like.flops
    return found
