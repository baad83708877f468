"""Timing one workload, on our side and on PyTorch's."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensorweft as tw
from benchmarks.gpu_report import models
from benchmarks.peers import ours
from benchmarks.peers.answers import answer
from benchmarks.peers.workloads import CHECKED_RUN, MODELS, Workload, check
from tensorweft.measuring.timing import Peaks, calls_for, gpu_of

_ROUNDS, _FEWEST_ROUNDS, _SECONDS = 9, 3, 1


class _Side(NamedTuple):
    compute: Callable[[], Any]
    read: Callable[[Any], np.ndarray]
    synchronize: Callable[[], None]

    def seconds(self, workload: Workload, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.read(self.compute()) if workload.reads_result else self.compute()
        self.synchronize()
        return (time.perf_counter() - start) / calls


def _answer(workload: Workload) -> np.ndarray:
    if workload.op not in MODELS:
        return answer(workload, Path())
    tw.set_backend("cpu")
    try:
        return models.build(workload.op).compute().numpy()
    finally:
        tw.set_backend("webgpu")


def measure(workload: Workload, peaks: Peaks, peer_device: str | None) -> dict[str, Any]:
    """The median seconds of each side, once its result is checked, and our share of the roofline."""
    want, model = _answer(workload), models.build(workload.op) if workload.op in MODELS else None
    compute = model.compute if model else ours.computation(workload, "", str)
    sides = {"tensorweft": _Side(compute, tw.Tensor.numpy, tw.synchronize)}
    if peer_device:
        from benchmarks.gpu_report import pytorch

        theirs = pytorch.computation(workload, model, peer_device)
        sides["pytorch"] = _Side(theirs, lambda x: x.cpu().numpy(), lambda: pytorch.synchronize(peer_device))
    for name, side in sides.items():
        results = [side.compute() for _ in range(CHECKED_RUN)]
        if not gpu_of("webgpu").gpu.driver.runs_nothing:
            check(name, workload, side.read(results[-1]), want)
        side.synchronize()
    once = {name: side.seconds(workload, 1) for name, side in sides.items()}
    rounds = _ROUNDS if _ROUNDS * sum(once.values()) < _SECONDS else _FEWEST_ROUNDS
    turns = [[side.seconds(workload, calls_for(once[name])) for name, side in sides.items()] for _ in range(rounds)]
    found: dict[str, Any] = dict(zip(sides, map(statistics.median, zip(*turns, strict=True)), strict=True))
    if workload.flops or workload.is_memory_bound:
        written = want.size * np.dtype(workload.dtype).itemsize
        least = peaks.least_seconds(workload.flops, workload.bytes_read, written, workload.exponentials)
        found["roofline"] = least / found["tensorweft"]
    return found
