"""List the dispatches of jobs on the dry GPU: `tools/shaders/dry-gpu python -m benchmarks.dry.survey [NAME...]`."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import tensorweft as tw
from benchmarks.dry.jobs import Job, all_jobs

CHIPS = ("navi21", "gfx1100", "renoir")
"""A Radeon RX 6800, an RX 7900 XTX, and the integrated GPU of a laptop."""

_ROOT = Path(__file__).resolve().parents[2]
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
    """The file in which the dry GPU notes each shader that it compiles, and each dispatch."""

    def __init__(self, lines: TextIO) -> None:
        self._lines, self._shaders = lines, dict[str, dict[str, int]]()

    def dispatches(self) -> Iterator[Dispatch]:
        """The dispatches that have been noted since the last call."""
        statistics = "Instructions", "VGPRs", "Spilled VGPRs", "Scratch size", "LDS size", "Subgroups per SIMD"
        for event in map(json.loads, self._lines):
            if "pipeline" in event:
                self._shaders[event["pipeline"]] = event
            elif "dispatch" in event:
                yield Dispatch(event["workgroups"], *(self._shaders[event["dispatch"]][name] for name in statistics))


def on_chip(chip: str, names: Iterable[str] = ()) -> dict[str, list[Dispatch]]:
    """The dispatches of these jobs, by default all. It starts a process of its own on the dry GPU."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith("TENSORWEFT_")}
    command = [str(_ROOT / "tools" / "shaders" / "dry-gpu"), sys.executable, "-m", __spec__.name, "--json", *names]
    found = json.loads(subprocess.check_output(command, cwd=_ROOT, env=ours | {"DRY_GPU": chip}))
    return {name: [Dispatch(*each) for each in dispatches] for name, dispatches in found.items()}


def _run(job: Job, log: Log) -> list[Dispatch]:
    function, *arguments = job.make()
    for _ in range(_CALLS):
        tw.synchronize()
        list(log.dispatches())
        with contextlib.suppress(tw.linalg.LinAlgError):  # results are garbage
            function(*arguments)
    tw.synchronize()
    return list(log.dispatches())


def main() -> None:
    jobs, parser = all_jobs(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(jobs)}")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as file:
        os.environ |= {"DRY_GPU_LOG": file.name, "TENSORWEFT_TUNING": "off"}
        if "RADV" not in (description := tw.zeros(1).device.description):
            sys.exit(f"This must run on the dry GPU, but it found {description}. Start it with tools/shaders/dry-gpu.")
        log = Log(file.file)  # type: ignore[arg-type]
        found = {name: _run(jobs[name], log) for name in options.names or jobs}
    if options.json:
        return print(json.dumps(found))
    for name, dispatches in found.items():
        print(f"{name}: {len(dispatches)} dispatches")
        for dispatch, repeats in itertools.groupby(dispatches):
            print(f"  {len(list(repeats))} x", ", ".join(f"{n:,} {field}" for field, n in dispatch._asdict().items()))


if __name__ == "__main__":
    main()
