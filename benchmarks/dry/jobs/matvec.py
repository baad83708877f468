"""Matrix-vector products."""

from typing import Any

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones
from tensorweft import nn


def quantized(rows: int, bits: int = 4) -> tuple[Any, ...]:
    model = nn.Sequential(nn.Linear(2048, 8192, bias=False))
    nn.quantize_weights(model, bits=bits)
    return tw.jit(lambda x: model(x)), ones(rows, 2048)


JOBS = {
    "matrix-vector": Job(lambda: (nn.linear, ones(1, 4096), ones(4096, 4096)), dispatches=1, workgroups=512),
    "vector-matrix": Job(lambda: (tw.matmul, ones(4096), ones(4096, 8192)), dispatches=1, workgroups=512),
    "matrix-vector float16": Job(
        lambda: (nn.linear, ones(1, 4096), ones(4096, 4096, dtype="float16")), dispatches=1, workgroups=512
    ),
    "4-bit decode": Job(lambda: quantized(1), dispatches=1, workgroups=512),
    "8-bit decode of 4 sequences": Job(lambda: quantized(4, bits=8), dispatches=1, workgroups=512),
}
