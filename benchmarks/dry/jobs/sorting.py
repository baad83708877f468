"""Sorts and selections."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones

JOBS = {
    "sort of 2^22": Job(lambda: (tw.sort, ones(2**22)), 12, 400),
    "argsort of 2^22": Job(lambda: (tw.argsort, ones(2**22)), 14, 400),
    "sort of 2^20 int64": Job(lambda: (tw.sort, ones(2**20, dtype="int64")), 24, 256),
    "sort of 1024 rows of 4096": Job(lambda: (tw.sort, ones(1024, 4096)), 1, 1024),
    "top 40 of 151,936": Job(lambda: (lambda x: tw.top_k(x, 40), ones(1, 151936)), 2, 60),
    "top 1000 of 8 rows of 151,936": Job(lambda: (lambda x: tw.top_k(x, 1000), ones(8, 151936)), 2, 60),
    "argpartition of 2^22": Job(lambda: (lambda x: tw.argpartition(x, 1000), ones(2**22)), 9, 400),
    "median of 2^22": Job(lambda: (tw.jit(tw.median), ones(2**22)), 11, 400),
}
