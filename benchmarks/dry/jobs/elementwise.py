"""Elementwise kernels and copies."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones


def _add(dtype: str) -> tuple[object, ...]:
    return tw.add, ones(2**24, dtype=dtype), ones(2**24, dtype=dtype)


JOBS = {
    "add": Job(lambda: _add("float32"), dispatches=2, workgroups=512, instructions=60),
    "add float16": Job(lambda: _add("float16"), dispatches=2, workgroups=512, instructions=80),
    "add bfloat16": Job(lambda: _add("bfloat16"), dispatches=2, workgroups=512, instructions=110),
}
