"""Timing queued GPU work, and measuring an adapter's peak rates."""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple, cast

from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.peaks.kernels import Microkernel, microkernels
from tensorweft.ops.creation.basic import arange

_LONG_ENOUGH = 0.02  # seconds per measurement, so that the latency of one wait is negligible
_MOST_CALLS = 200


def gpu_of(device: DeviceLike) -> WebGpuBackend:
    if not isinstance(backend := find_backend(device), WebGpuBackend):
        raise invalid(ValueError, f"the device must be a webgpu one, but got {backend.name}. Pass 'webgpu'.")
    return backend


def pseudo_random(backend: WebGpuBackend, shape: Shape, seed: int = 0) -> Tensor:
    """Floats in [-0.5, 0.5) that are the same on every run, and do not advance the global generator."""
    numbers = arange(seed, seed + math.prod(shape), dtype="uint32", device=backend.device)
    return (((numbers * numbers * 40503 + numbers) % 1021).astype("float32") / 1021 - 0.5).reshape(shape)


def seconds_of(backend: WebGpuBackend, job: Callable[[], object], calls: int = 1) -> float:
    """The mean time of `calls` calls in a row, until the device is done. It repeats while a coarse clock shows 0."""
    start, elapsed, made = time.perf_counter(), 0.0, 0
    while not elapsed:
        for _ in range(calls):
            job()
        backend.synchronize()
        elapsed, made = time.perf_counter() - start, made + calls
    return elapsed / made


def calls_for(seconds: float) -> int:
    """How often to call a job of this length in one measurement."""
    return min(math.ceil(_LONG_ENOUGH / max(seconds, 1e-6)), _MOST_CALLS)


def times_of(backend: WebGpuBackend, job: Callable[[], object], rounds: int) -> list[float]:
    """The seconds per call in each of `rounds` measurements, after a call that compiles and one that calibrates."""
    seconds_of(backend, job)
    calls = calls_for(seconds_of(backend, job))
    return [seconds_of(backend, job, calls) for _ in range(rounds)]


class Peaks(NamedTuple):
    """An adapter's peak rates, per second."""

    flops: float
    exponentials: float
    copied_bytes: float
    """The bytes read plus the bytes written, by a copy."""
    read_bytes: float

    def least_seconds(self, flops: float = 0, read: float = 0, written: float = 0, exponentials: float = 0) -> float:
        """The roofline: a kernel takes as long as its arithmetic or its memory traffic, whichever is longer."""
        copied = min(read, written)
        traffic = (copied + written) / self.copied_bytes + (read - copied) / self.read_bytes
        return max(flops / self.flops + exponentials / self.exponentials, traffic)


class PeakMeter:
    """Measures each peak with its fastest microkernel. A GPU reads 128 MiB, which is more than its caches hold."""

    def __init__(self, backend: WebGpuBackend, rounds: int = 5) -> None:
        is_software = backend.gpu.driver.is_software
        self._backend, size = backend, 2**22 if is_software else 2**25
        self._x = cast(Concrete, (pseudo_random(backend, (size,)) + 0.5)._current()).data
        rates = {kernel: self._rate(kernel, rounds) for kernel in microkernels(backend.gpu.tuning, is_software)}
        self._fastest = {kernel.limit: kernel for kernel in sorted(rates, key=rates.__getitem__)}
        self.peaks = Peaks(**{limit: rates[kernel] for limit, kernel in self._fastest.items()})

    def _rate(self, kernel: Microkernel, rounds: int) -> float:
        job = functools.partial(kernel.run, self._x)
        return kernel.amount(self._x.size) / min(times_of(self._backend, job, rounds))

    def remeasure(self) -> Peaks:
        """The peaks from one short run each, since a shared or hot machine changes speed by the second."""
        rates = {}
        for limit, kernel in self._fastest.items():
            job = functools.partial(kernel.run, self._x)
            calls = 1 if self._backend.gpu.driver.is_software else 10
            rates[limit] = kernel.amount(self._x.size) / seconds_of(self._backend, job, calls)
        return Peaks(**rates)
