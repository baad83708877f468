"""Elementwise kernels and copies."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones


def _add(dtype: str) -> tuple[object, ...]:
    return tw.add, ones(2**24, dtype=dtype), ones(2**24, dtype=dtype)


JOBS = {
    "add": Job(lambda: _add("float32"), dispatches=1, workgroups=512, instructions=60),
    "add float16": Job(lambda: _add("float16"), dispatches=1, workgroups=512, instructions=80),
    "add bfloat16": Job(lambda: _add("bfloat16"), dispatches=1, workgroups=512, instructions=110),
    "add broadcast": Job(
        lambda: (tw.add, ones(4096, 4096), ones(4096)), dispatches=1, workgroups=512, instructions=110
    ),
    "exp": Job(lambda: (tw.exp, ones(2**24)), dispatches=1, workgroups=512, instructions=220),
    "sin": Job(lambda: (tw.sin, ones(2**24)), dispatches=1, workgroups=512),
    "power": Job(lambda: (tw.power, ones(2**24), ones(2**24)), dispatches=1, workgroups=512),
    "gelu": Job(lambda: (tw.nn.gelu, ones(2**24)), dispatches=1, workgroups=512),
    "gelu gradient": Job(lambda: (tw.vjp(tw.nn.gelu, ones(2**24))[1], ones(2**24)), dispatches=1, workgroups=512),
    "transpose": Job(lambda: (lambda x: x.T + x, ones(4096, 4096)), dispatches=1, workgroups=512),
    "channels last": Job(lambda: (lambda x: x.transpose(0, 2, 3, 1).ravel(), ones(8, 63, 57, 57)), dispatches=1),
}
