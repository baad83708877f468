"""Cumulative sums and products."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones

JOBS = {
    "cumsum of 2^24": Job(lambda: (tw.cumsum, ones(2**24)), 3, 1024),
    "cumsum of 4096 rows of 4096": Job(lambda: (lambda x: x.cumsum(1), ones(4096, 4096)), 1, 1024),
    "cumsum of 4096 columns of 4096": Job(lambda: (lambda x: x.cumsum(0), ones(4096, 4096)), 3, 1024),
    "cumprod of 5001 float16": Job(lambda: (tw.cumprod, ones(5001, dtype="float16")), 1),
}
