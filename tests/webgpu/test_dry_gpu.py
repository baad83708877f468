"""The dispatches, workgroups and spills of the kernels that real GPUs get, as AMD's compiler reports them."""

import sys

import pytest

from benchmarks.dry.jobs import all_jobs
from benchmarks.dry.survey import CHIPS, on_chip
from tests.support.helpers import missing


def faults(job, dispatches):
    if not 0 < len(dispatches) <= job.dispatches:
        yield f"{len(dispatches)} dispatches, but the limit is {job.dispatches}"
    if (workgroups := max(each.workgroups for each in dispatches)) < job.workgroups:
        yield f"{workgroups} workgroups, but it needs {job.workgroups}"
    if job.instructions and (longest := max(each.instructions for each in dispatches)) > job.instructions:
        yield f"{longest} instructions, but the limit is {job.instructions}"
    yield from {f"spills: {each}" for each in dispatches if each.spilled or each.scratch_bytes}


@pytest.mark.parametrize("chip", CHIPS)
def test_every_job_keeps_its_limits(chip):
    """The jobs share one process, since each needs many of the same shaders."""
    if sys.platform != "linux":
        missing("the dry GPU is a driver for Linux")
    found = on_chip(chip)
    assert [f"{name}: {fault}" for name, job in all_jobs().items() for fault in faults(job, found[name])] == []
