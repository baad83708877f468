"""tensorweft's side of the benchmarks. This runs in the page, and contenders.js says what a job is."""

import json
import time
from collections.abc import Callable
from typing import Any

import js
import numpy as np
import pyodide_js
from pyodide.ffi import to_js
from pyodide.http import open_url

import tensorweft as tw
from benchmarks.overhead import jit
from benchmarks.peers import ours, yardsticks
from benchmarks.peers.workloads import BY_NAME
from benchmarks.workloads import training


class Job:
    def __init__(self, name: str) -> None:
        self._run = ours.prepare(
            BY_NAME[name], js.URL.new("built", js.location.href).href, lambda url: open_url(url).read()
        )

    def run(self) -> float:
        self._last, start = None, time.perf_counter()
        self._last = self._run()
        return time.perf_counter() - start

    def result(self) -> Any:
        return to_js(np.asarray(self._last, np.float32).ravel())

    def close(self) -> None:
        del self._run, self._last


def yardsticks_of(name: str, written: int) -> dict[str, Callable[[], float]]:
    return yardsticks.prepare(BY_NAME[name], written)


def peaks() -> str:
    return json.dumps(yardsticks.peak_meter().peaks)


def against_eager() -> str:
    """The rows that compare jit with eager mode, as JSON."""
    return json.dumps([jit.long_chain(rounds=3), *jit.training_step()])


def train() -> str:
    """The rows of the long training run, as JSON. Pyodide's proxy counts are private, but its own tests use them."""
    runtime = pyodide_js._module
    runtime.enable_pyproxy_allocation_tracing()
    gauges = {
        "bytes with pool": lambda: sum(tw.memory()[:2]),
        "JS proxies": lambda: runtime._hiwire_num_refs(),
        "Python proxies": lambda: runtime.pyproxy_alloc_map.size,
    }
    with np.load("digits.npz") as data:
        rows = training.rows((data["pixels"], data["digits"]), gauges)
    runtime.disable_pyproxy_allocation_tracing()
    return json.dumps(rows)
