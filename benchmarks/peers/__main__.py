"""Compare our speed with tinygrad and hand-written WGSL on the same adapter, and exit with 1 if a target is missed."""

import argparse
import functools
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import tensorweft as tw
from benchmarks.peers import bare_wgpu, graphs, ours, yardsticks
from benchmarks.peers.answers import answer
from benchmarks.peers.results import BY_HAND, FOLDER, US, Outcome, Results, Times, take_turns
from benchmarks.peers.workloads import CHECKED_RUN, MODELS, WORKLOADS, Workload, check, operands
from benchmarks.report import Row, report
from tensorweft.measuring.timing import gpu_of

Run = Callable[[], Any]


def by_hand(workload: Workload, folder: Path) -> Run | None:
    """The hand-written WGSL for a workload, if any. A software adapter gets the largest tile that compiles quickly."""
    arrays, tile = operands(workload), 32 if gpu_of("webgpu").gpu.driver.is_software else 8
    if workload.op == "matmul" and workload.dtype == "float32" and len({*np.ravel(workload.shapes)}) == 1:
        job = bare_wgpu.matmul(*arrays, tile)
    elif workload.op in ("add", "sum"):
        job = {"add": bare_wgpu.add, "sum": bare_wgpu.total}[workload.op](*arrays)
    else:
        return None
    return lambda: job().finished()


def tinygrad(workload: Workload, folder: Path) -> Run:
    from benchmarks.peers import tinygrad_side  # it opens a device of its own

    return tinygrad_side.prepare(workload, folder)


def us(workload: Workload, folder: Path) -> Run:
    return ours.prepare(workload, str(folder), lambda path: Path(path).read_text(encoding="utf-8"))


CONTENDERS = {US: us, BY_HAND: by_hand, "tinygrad": tinygrad}


def race(workload: Workload, libraries: Sequence[str]) -> Outcome:
    runs, absent = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        if workload.op in MODELS:
            graphs.build(Path(scratch), workload.op)
        want = answer(workload, Path(scratch))
        for library in libraries:
            try:
                if run := CONTENDERS[library](workload, Path(scratch)):
                    results = [run() for _ in range(CHECKED_RUN)]
                    check(library, workload, np.asarray(results[-1]), want)
                    runs[library] = functools.partial(timeit.timeit, run, number=1)
            except Exception as error:
                if library == US:
                    raise
                absent[library] = f"{type(error).__name__}: {str(error)[:200]}"
                print(f"{library} takes no part in {workload.name}. {absent[library]}", file=sys.stderr)
    runs |= yardsticks.prepare(workload, want.size * np.dtype(workload.dtype).itemsize)

    def rounds(names: list[str], count: int) -> Times:
        seconds = [[runs[name]() for name in names] for _ in range(count)]
        return dict(zip(names, np.transpose(seconds).tolist(), strict=True))

    return Outcome(take_turns(rounds, list(runs)), absent)


def rows(only: Sequence[str] = (), libraries: Sequence[str] = tuple(CONTENDERS)) -> Iterator[Row]:
    backend = gpu_of("webgpu")
    versions = {name: metadata.version(name) for name in ("wgpu", "tinygrad", "dawn-python")}
    results = Results(backend.device.description, "make bench", versions, yardsticks.peak_meter().peaks)
    print(results.heading())
    for workload in WORKLOADS:
        if not only or any(text in workload.name for text in only):
            results.outcomes[workload.name] = race(workload, libraries)
            results.save(FOLDER / ("some-native.json" if only else "native.json"))
            yield from results.rows_of(workload.name)
    yield from results.overall()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="TEXT", help="race the workloads whose names have one of these")
    parser.add_argument("--without", choices=list(CONTENDERS)[1:], action="append", default=[], help="a peer")
    options = parser.parse_args()
    tw.set_backend("webgpu")
    tw.set_fallback("raise")
    sys.exit(report(rows(options.only, [name for name in CONTENDERS if name not in options.without])))
