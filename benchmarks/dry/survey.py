"""List the dispatches of jobs on the dry GPU: `tools/shaders/dry-gpu python -m benchmarks.dry.survey [NAME...]`."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorweft as tw
from benchmarks.dry.jobs import Job, all_jobs
from tensorweft.measuring.timing import gpu_of
from tools import ROOT

CHIPS = ("navi21", "gfx1100", "renoir")
"""A Radeon RX 6800, an RX 7900 XTX, and the integrated GPU of a laptop."""

_STATISTICS = "Instructions", "VGPRs", "Spilled VGPRs", "Scratch size", "LDS size", "Subgroups per SIMD"
_CALLS = 3  # a GPU is first taken for a slow one, and its long dispatches are cut into pieces


class Dispatch(NamedTuple):
    workgroups: int
    instructions: int
    registers: int
    spilled: int
    """The vector registers that the shader keeps in memory instead."""
    scratch_bytes: int
    workgroup_bytes: int
    waves: int
    """The subgroups that fit on one SIMD at a time."""


class Log:
    """What the dry GPU has noted in its log: each shader that it compiles, and each dispatch."""

    def __init__(self) -> None:
        self._shaders, self._dispatches = dict[str, dict[str, int]](), list[Dispatch]()

    def add(self, event: dict[str, Any]) -> None:
        if "pipeline" in event:
            self._shaders[event["pipeline"]] = event
        elif "dispatch" in event:
            shader = self._shaders[event["dispatch"]]
            self._dispatches.append(Dispatch(event["workgroups"], *(shader[name] for name in _STATISTICS)))

    def take(self) -> list[Dispatch]:
        """The dispatches that have been added since the last call."""
        taken, self._dispatches = self._dispatches, []
        return taken


def output_on_chip(chip: str, command: Sequence[str], **settings: str) -> bytes:
    """Run a command on the dry GPU, with these environment variables and none of tensorweft's."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TENSORWEFT_")}
    launcher, environment = ROOT / "tools" / "shaders" / "dry-gpu", inherited | settings | {"DRY_GPU": chip}
    return subprocess.check_output([launcher, *command], cwd=ROOT, env=environment)


def on_chip(chip: str, arguments: Iterable[str] = ()) -> dict[str, list[Dispatch]]:
    """The dispatches of the jobs that this module's command line chooses. They run in a process of their own."""
    found = json.loads(output_on_chip(chip, [sys.executable, "-m", __spec__.name, "--json", *arguments]))
    return {name: [Dispatch(*each) for each in dispatches] for name, dispatches in found.items()}


def faults(job: Job, dispatches: Sequence[Dispatch]) -> Iterator[str]:
    """The ways in which a job's dispatches exceed its limits."""
    if not 0 < len(dispatches) <= job.dispatches:
        yield f"{len(dispatches)} dispatches, but the limit is {job.dispatches}"
    if (workgroups := max((each.workgroups for each in dispatches), default=0)) < job.workgroups:
        yield f"{workgroups} workgroups, but it needs {job.workgroups}"
    if job.instructions and (longest := max(each.instructions for each in dispatches)) > job.instructions:
        yield f"{longest} instructions, but the limit is {job.instructions}"
    yield from {f"spills: {each}" for each in dispatches if each.spilled or each.scratch_bytes}


def _run(job: Job, log: Log, lines: Iterable[str]) -> list[Dispatch]:
    """The dispatches of the last of a few calls."""
    function, *arguments = job.make()
    for _ in range(_CALLS):
        with contextlib.suppress(tw.linalg.LinAlgError):  # results are garbage
            function(*arguments)
        tw.synchronize()
        for line in lines:
            log.add(json.loads(line))
        dispatches = log.take()
    return dispatches


def main() -> None:
    jobs, parser = all_jobs(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(jobs)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--workgroup-bytes", type=int, help="a lower limit of workgroup memory than the chip's")
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as file:
        os.environ |= {"DRY_GPU_LOG": file.name, "TENSORWEFT_TUNING": "off"}
        if "RADV" not in (description := tw.zeros(1).device.description):
            sys.exit(f"This must run on the dry GPU, but it found {description}. Start it with tools/shaders/dry-gpu.")
        gpu, log = gpu_of("webgpu").gpu, Log()
        gpu.retune(gpu.tuning._replace(workgroup_bytes=options.workgroup_bytes or gpu.tuning.workgroup_bytes))
        found = {name: _run(jobs[name], log, file) for name in options.names or jobs}
    if options.json:
        return print(json.dumps(found))
    for name, dispatches in found.items():
        print(f"{name}: {len(dispatches)} dispatches")
        for dispatch, repeats in itertools.groupby(dispatches):
            print(f"  {len(list(repeats))} x", ", ".join(f"{n:,} {field}" for field, n in dispatch._asdict().items()))


if __name__ == "__main__":
    main()
