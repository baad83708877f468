"""Matrix products."""

from typing import Any

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones
from benchmarks.dry.jobs.matvec import quantized
from tensorweft import nn


def square(dtype: str) -> tuple[Any, ...]:
    return tw.matmul, ones(4096, 4096, dtype=dtype), ones(4096, 4096, dtype=dtype).T


def with_epilogue() -> tuple[Any, ...]:
    return tw.jit(lambda x, w, b: nn.gelu(x @ w + b)), ones(4096, 768), ones(768, 3072), ones(3072)


JOBS = {
    "matmul": Job(lambda: (tw.matmul, ones(4096, 4096), ones(4096, 4096)), 1, workgroups=1024, instructions=800),
    "matmul 512": Job(lambda: (tw.matmul, ones(512, 768), ones(768, 3072)), dispatches=1, workgroups=128),
    "matmul with a long K": Job(lambda: (tw.jit(tw.matmul), ones(256, 2048), ones(2048, 256)), 2, workgroups=128),
    "matmul with an epilogue": Job(with_epilogue, dispatches=1, workgroups=512),
    "matmul float16": Job(lambda: square("float16"), dispatches=1, workgroups=1024, instructions=900),
    "matmul int8": Job(lambda: square("int8"), dispatches=1, workgroups=1024),
    "matmul int32": Job(lambda: square("int32"), dispatches=1, workgroups=1024),
    "4-bit prefill": Job(lambda: quantized(512), dispatches=1, workgroups=256, instructions=900),
    "8-bit prefill": Job(lambda: quantized(512, bits=8), dispatches=1, workgroups=256, instructions=900),
}
