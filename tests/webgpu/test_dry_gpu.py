"""The dispatches, workgroups and spills of the kernels that real GPUs get, as AMD's compiler reports them."""

import sys

import pytest

from benchmarks.dry.jobs import all_jobs
from benchmarks.dry.survey import CHIPS, faults, on_chip
from tests.support.helpers import missing


@pytest.fixture(autouse=True)
def on_linux():
    if sys.platform != "linux":
        missing("the dry GPU is a driver for Linux")


@pytest.mark.parametrize("chip", CHIPS)
def test_every_job_keeps_its_limits(chip):
    """The jobs share one process, since each needs many of the same shaders."""
    found = on_chip(chip)
    assert [f"{name}: {fault}" for name, job in all_jobs().items() for fault in faults(job, found[name])] == []


def test_every_job_fits_the_least_workgroup_memory():
    """A browser enforces that limit, and wgpu does not."""
    found = on_chip(CHIPS[0], ["--workgroup-bytes=16384"])
    assert [name for name, its in found.items() if any(each.workgroup_bytes > 16384 for each in its)] == []
