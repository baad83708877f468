"""Fourier transforms."""

import tensorweft as tw
from benchmarks.dry.jobs import Job, ones

JOBS = {
    "FFT of 1024 rows of 4096": Job(lambda: (tw.fft.fft, ones(1024, 4096, dtype="complex64")), 1, 1024),
    "FFT of 1024 rows of 3000": Job(lambda: (tw.fft.fft, ones(1024, 3000, dtype="complex64")), 1, 1024),
    "FFT of 2^20": Job(lambda: (tw.fft.fft, ones(2**20, dtype="complex64")), 2, 256),
    "FFT of 1024 by 1024": Job(lambda: (tw.fft.fft2, ones(1024, 1024, dtype="complex64")), 2, 256),
    "real FFT of 3000 rows of 400": Job(lambda: (tw.fft.rfft, ones(3000, 400)), 2, 256),
    "inverse real FFT of 1024 rows of 4096": Job(lambda: (tw.fft.irfft, ones(1024, 2049, dtype="complex64")), 2, 1024),
}
