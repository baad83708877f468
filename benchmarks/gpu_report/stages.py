"""The parts of the report. Each runs in a process of its own, and gives its findings one by one."""

import contextlib
import io
import platform
import re
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import tensorweft as tw
from benchmarks.gpu_report.workloads import measure
from benchmarks.peers.workloads import LARGE_WORKLOADS, WORKLOADS
from examples import digits
from tensorweft.kernels.webgpu.tuning.defaults import CLASSES, chosen_class, default_tuning
from tensorweft.measuring.timing import PeakMeter, gpu_of
from tensorweft.measuring.tuner import trials

Findings = Iterator[tuple[str, dict[str, Any]]]
"""Pairs of a name and a measurement. A measurement with the key "error" is a failure."""

_LEAST_ACCURACY = 95


def adapter() -> Findings:
    driver = gpu_of("webgpu").gpu.driver
    versions = f"tensorweft {tw.__version__}, Python {platform.python_version()}, {platform.system()}"
    kernels = f"the kernels of the {chosen_class(driver)} class"
    yield "adapter", {"text": f"{driver.identity}; {versions}; {kernels}.", "runs_nothing": driver.runs_nothing}


def self_check() -> Findings:
    with contextlib.redirect_stdout(sys.stderr):
        report = tw.testing.selftest("webgpu")
    yield "all kernels", {"cases": report.cases}
    yield from ((name, {"error": failures[0]}) for name, failures in report.failures.items())


def demo() -> Findings:
    gpu = gpu_of("webgpu").gpu
    for name in CLASSES:
        gpu.retune(default_tuning(gpu.driver, name))
        with contextlib.redirect_stdout(io.StringIO()) as output:
            digits.main()  # it treats a CPU fallback as an error
        figures = re.findall(r"(?:accuracy|step): ([\d.]+)", output.getvalue())
        accuracy, milliseconds = map(float, figures)
        failure = {"error": f"it reached only {accuracy}%"} if accuracy < _LEAST_ACCURACY else {}
        yield name, {"accuracy": accuracy / 100, "seconds": milliseconds / 1e3, **failure}


def workloads() -> Findings:
    backend, peer_device, peer = gpu_of("webgpu"), None, "PyTorch was not there, or found no GPU"
    with contextlib.suppress(ImportError):
        from benchmarks.gpu_report import pytorch

        peer_device = pytorch.gpu()
        peer = pytorch.description(peer_device) if peer_device else peer
    peaks = PeakMeter(backend).peaks
    yield "setting", {"peaks": peaks._asdict(), "peer": peer}
    for workload in WORKLOADS + ([] if backend.gpu.driver.is_software else LARGE_WORKLOADS):
        try:
            yield workload.name, measure(workload, peaks, peer_device)
        except Exception as error:
            yield workload.name, {"error": f"{type(error).__name__}: {error}"}


def variants() -> Findings:
    for name, chosen, seconds in trials(gpu_of("webgpu")):
        yield name, {"chosen": chosen, "seconds": seconds}


class Stage(NamedTuple):
    findings: Callable[[], Findings]
    seconds: int
    """The stage's time limit. Time that earlier stages did not use is added to it."""


STAGES = {
    "adapter": Stage(adapter, 15),
    "self-check": Stage(self_check, 150),
    "demo": Stage(demo, 45),
    "workloads": Stage(workloads, 180),
    "variants": Stage(variants, 80),
}


def send_findings(stage: str, pipe: Connection) -> None:
    try:
        for finding in STAGES[stage].findings():
            pipe.send(finding)
    except Exception as error:
        pipe.send(("the rest", {"error": f"{type(error).__name__}: {error}"}))
