"""Rewrite the table and the chart of docs/performance.md from what `make bench` and `make bench-browser` left."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.peers.results import FOLDER, Results
from benchmarks.peers.workloads import ALIGNED, ROOFLINE, WORKLOADS

DOCS = Path(__file__).parents[2] / "docs"
_COLOURS = {"In Chromium": "#0072b2", "Natively": "#d55e00"}
_SHORT = {"TensorFlow.js": "tfjs", "onnxruntime-web": "ort", "hand-written WGSL": "by hand"}
_LEFT, _PER_DOUBLING, _LINE, _TOP, _DOUBLINGS = 320, 56, 17, 64, range(-2, 8)


def _cells(results: Results, name: str) -> list[str]:
    outcome = results.outcomes[name]
    share, aligned = outcome.share(ROOFLINE), outcome.share(ALIGNED)
    missed = " ".join(row.name.removeprefix(name) for row in results.rows_of(name) if not row.met)

    def marked(text: str, target: str) -> str:
        return f"**{text}**" if target in missed else text

    ms = outcome.median() * 1e3
    time = f"{ms:,.{max(0, 2 - math.floor(math.log10(ms)))}f} ±{outcome.spread() / 2:.0%}"
    peer = outcome.best_peer
    lead = f"{marked(f'{outcome.lead:.2f}', 'speed')} {_SHORT.get(peer, peer)}" if peer else ""
    against_aligned = f" ({marked(f'{aligned:.0%}', 'rate')})" if aligned else ""
    return [time, lead, marked(f"{share:.0%}", "share") + against_aligned if share else ""]


def table(runs: dict[str, Results]) -> Iterator[str]:
    yield f"| Workload | {' | '.join(f'{place}: ms | Lead | Roofline' for place in runs)} |"
    yield "|---" * (1 + 3 * len(runs)) + "|"
    for name in (workload.name for workload in WORKLOADS):
        yield f"| {name} | {' | '.join(cell for each in runs.values() for cell in _cells(each, name))} |"
    means = (f" | {row.figure:.2f} | " for each in runs.values() for row in each.overall())
    yield f"| **Geometric mean** | {' | '.join(means)} |"
    for place, results in runs.items():
        versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
        yield f"\n**{place},** by `{results.command}`. {results.heading()}\nWith {versions}."


def chart(runs: dict[str, Results]) -> Iterator[str]:
    def across(lead: float) -> float:
        return round(_LEFT + _PER_DOUBLING * min(max(math.log2(lead), _DOUBLINGS[0]), _DOUBLINGS[-1]), 1)

    width, bottom = across(math.inf) + 24, _TOP + _LINE * len(WORKLOADS)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 8}" style="font: 12px sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    kind = "software adapters" if any("software" in each.adapter for each in runs.values()) else "a GPU"
    yield f'<text x="8" y="18" font-weight="bold">Speed over the fastest WebGPU peer, on {kind}</text>'
    for i, (place, colour) in enumerate(_COLOURS.items()):
        yield f'<circle cx="{14 + 100 * i}" cy="34" r="4" fill="{colour}"/>'
        yield f'<text x="{22 + 100 * i}" y="38">{place}</text>'
    for lead in (2.0**power for power in _DOUBLINGS):
        yield f'<path d="M{across(lead)} {_TOP - 8}V{bottom}" stroke="{"black" if lead == 1 else "#ddd"}"/>'
        yield f'<text x="{across(lead)}" y="{_TOP - 14}" text-anchor="middle">{lead:g}&#215;</text>'
    names_end = across(2 ** _DOUBLINGS[0]) - 12
    for line, workload in enumerate(WORKLOADS):
        y = _TOP + _LINE * line
        yield f'<text x="{names_end}" y="{y + 8}" text-anchor="end">{escape(workload.name)}</text>'
        for i, (place, results) in enumerate(runs.items()):
            if lead := results.outcomes[workload.name].lead:
                yield f'<path d="M{_LEFT} {y + 1 + 6 * i}H{across(lead)}" stroke="{_COLOURS[place]}" stroke-width="5"/>'
    yield "</svg>"


def main() -> None:
    runs = {
        place: Results.load(FOLDER / file)
        for place, file in zip(_COLOURS, ("browser.json", "native.json"), strict=True)
    }
    (DOCS / "performance.svg").write_text("\n".join(chart(runs)) + "\n", encoding="utf-8")
    page, text = DOCS / "performance.md", "\n".join(table(runs))
    between_marks = r"(?s)(?<=<!-- races -->\n).*(?=<!-- end of races -->)"
    page.write_text(re.sub(between_marks, lambda _: f"{text}\n", page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
