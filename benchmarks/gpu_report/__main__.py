"""Write report.json and report.md within 8 minutes, and exit with 1 if something is wrong or unfinished."""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.gpu_report.stages import STAGES, send_findings
from benchmarks.gpu_report.tables import Report, failures, markdown


def findings_of(stage: str, deadline: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """Run a stage in another process, so that a driver that hangs or crashes ruins only that stage."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_findings, args=(stage, sender))
    process.start()
    sender.close()
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            yield receiver.recv()
        yield "the rest", {"error": "its time ran out"}
    except (EOFError, BrokenPipeError):
        process.join(5)
        if process.exitcode:
            yield "the rest", {"error": f"its process ended with status {process.exitcode}"}
    finally:
        process.kill()


def save(report: Report, folder: Path) -> None:
    for name, text in {"report.json": json.dumps(report, indent=1), "report.md": "\n".join(markdown(report))}.items():
        (partial := folder / f"{name}.partial").write_text(f"{text}\n", encoding="utf-8")
        partial.replace(folder / name)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-report"), help="where the files go")
    parser.add_argument("--only", choices=list(STAGES)[1:], action="append", help="a stage")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ |= {"TENSORWEFT_BACKEND": "webgpu", "TENSORWEFT_TUNING": "off", "TENSORWEFT_FALLBACK": "raise"}
    report: Report = {}
    deadline = time.monotonic()
    for stage, (_, seconds) in STAGES.items():
        deadline += seconds
        if options.only and stage not in ("adapter", *options.only):
            continue
        for name, finding in findings_of(stage, deadline):
            report.setdefault(stage, {})[name] = finding
            save(report, options.folder)
            print(f"{stage}: {name}{', FAILED' * ('error' in finding)}", file=sys.stderr, flush=True)
        if "adapter" not in report["adapter"]:
            break
    print(*markdown(report), f"\nWritten to {options.folder}", sep="\n")
    return int(bool(failures(report)))


if __name__ == "__main__":
    sys.exit(main())
