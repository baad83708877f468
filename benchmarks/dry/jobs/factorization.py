"""Cholesky, LU and QR. A panel is one workgroup, and the flag of a failure takes a dispatch to clear."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones

JOBS = {
    "Cholesky of 2048": Job(lambda: (tw.linalg.cholesky, ones(2048, 2048)), 200, 1024),
    "solve of 2048, for 8 vectors": Job(lambda: (tw.linalg.solve, ones(2048, 2048), ones(2048, 8)), 400, 1024),
    "QR of 1024": Job(lambda: (tw.linalg.qr, ones(1024, 1024)), 300, 1024),
    "complex solve of 256": Job(lambda: (tw.linalg.solve, *(ones(256, 256, dtype="complex64") for _ in "ab")), 51),
    "complex QR of 256": Job(lambda: (tw.linalg.qr, ones(256, 256, dtype="complex64")), 75),
    "4096 Choleskys of 32": Job(lambda: (tw.linalg.cholesky, ones(4096, 32, 32)), 2, 2048),
    "4096 solves of 32": Job(lambda: (tw.linalg.solve, ones(4096, 32, 32), ones(4096, 32, 1)), 2, 2048),
    "100,000 inverses of 4": Job(lambda: (tw.linalg.inv, ones(100_000, 4, 4)), 2, 1024),
    "100,000 determinants of 3": Job(lambda: (tw.linalg.det, ones(100_000, 3, 3)), 1, 1024),
    "4096 QRs of 32": Job(lambda: (tw.linalg.qr, ones(4096, 32, 32)), 1, 2048),
}
