"""The report as Markdown. Any part of it may be missing."""

import math
import statistics
from collections.abc import Iterator
from typing import Any, TypeAlias

from tensorweft.kernels.webgpu.tuning.choices import DEFAULT

Report: TypeAlias = dict[str, dict[str, dict[str, Any]]]
"""The measurements, keyed by stage and then by name."""


def failures(report: Report) -> list[str]:
    found = [(stage, name, each) for stage, findings in report.items() for name, each in findings.items()]
    return [f"{stage}, {name}: {' '.join(each['error'].split())}" for stage, name, each in found if "error" in each]


def _ms(seconds: float | None) -> str:
    return f"{seconds * 1e3:,.{max(0, -1 - math.floor(math.log10(seconds)))}f}" if seconds else ""


def _workloads(findings: dict[str, dict[str, Any]]) -> Iterator[str]:
    flops, _, copied, read = findings["setting"]["peaks"].values()
    peaks = f"{flops / 1e9:,.0f} GFLOP/s, {copied / 1e9:,.0f} GB/s copying, {read / 1e9:,.0f} reading"
    yield f"\nMeasured peaks: {peaks}. Peer: {findings['setting']['peer']}.\n"
    yield "| Workload | ms | Roofline | PyTorch's ms | Speed over PyTorch's |\n|---|---|---|---|---|"
    ratios = []
    for name, each in findings.items():
        if ours := each.get("tensorweft"):
            share, theirs = f"{each['roofline']:.0%}" if "roofline" in each else "", each.get("pytorch")
            ratios += [theirs / ours] if theirs else []
            yield f"| {name} | {_ms(ours)} | {share} | {_ms(theirs)} | {f'{ratios[-1]:.2f}' if theirs else ''} |"
    if ratios:
        yield f"| **Geometric mean** | | | | {statistics.geometric_mean(ratios):.2f} |"


def markdown(report: Report) -> Iterator[str]:
    if adapter := report.get("adapter", {}).get("adapter"):
        yield f"On {adapter['text']}"
        if adapter["runs_nothing"]:
            yield "This device only compiles. So results are wrong, and the times are the host's."
    if checked := report.get("self-check", {}).get("all kernels"):
        verdict = "all agree with the CPU" if len(report["self-check"]) == 1 else "some fail"
        yield f"\nSelf-check: of {checked['cases']:,} cases, {verdict}."
    if trained := {name: each for name, each in report.get("demo", {}).items() if "accuracy" in each}:
        yield "\n| The demo, on the kernels of | Accuracy | ms a step |\n|---|---|---|"
        yield from (f"| {name} | {each['accuracy']:.1%} | {_ms(each['seconds'])} |" for name, each in trained.items())
    if "setting" in report.get("workloads", {}):
        yield from _workloads(report["workloads"])
    if tuned := {name: each for name, each in report.get("variants", {}).items() if "chosen" in each}:
        yield "\n| Choice | What `tune` takes | Speed over the default's |\n|---|---|---|"
        for name, each in tuned.items():
            yield f"| {name} | {each['chosen']} | {each['seconds'][DEFAULT] / each['seconds'][each['chosen']]:.2f} |"
    if failed := failures(report):
        yield "\nFailed or unfinished:\n"
        yield from (f"- {each[:300]}" for each in failed)
