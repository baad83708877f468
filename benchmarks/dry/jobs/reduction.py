"""Reductions."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones

JOBS = {
    "sum": Job(lambda: (tw.sum, ones(2**24)), dispatches=3, workgroups=512),
}
