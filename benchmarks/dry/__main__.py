"""Print what the jobs take on the dry GPU, beside the peers. The exit status is 1 if one of ours exceeds its limits."""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.dry import peers
from benchmarks.dry.jobs import all_jobs
from benchmarks.dry.survey import CHIPS, Dispatch, faults, on_chip
from tools import ROOT

_PAGE = ROOT / "docs" / "performance.md"
_IN_DOCS = ("a Llama's token", "training step", "AdamW on 60 parameters", "QR of 1024")
"""The jobs that the docs list, besides those that a peer runs."""


def summary(dispatches: Sequence[Dispatch] | None) -> str:
    """The number of dispatches, the workgroups of the largest, and the most registers that any spills."""
    if not dispatches:
        return ""
    spilled = max(each.spilled for each in dispatches)
    return f"{len(dispatches):,} / {max(each.workgroups for each in dispatches):,}" + f", spills {spilled}" * bool(
        spilled
    )


def table(names: Sequence[str], sides: Mapping[str, Mapping[str, list[Dispatch]]]) -> Iterator[list[str]]:
    yield ["Job", *sides]
    for name in names:
        yield [name, *(summary(each.get(name)) for each in sides.values())]


def main() -> int:
    jobs, parser = all_jobs(), argparse.ArgumentParser("python -m benchmarks.dry", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all jobs")
    parser.add_argument("--chip", choices=CHIPS, default=CHIPS[0])
    parser.add_argument("--publish", action="store_true", help="also write the table in docs/performance.md")
    options = parser.parse_args()
    names = options.names or list(jobs)
    ours = on_chip(options.chip, names)
    theirs = {peer: peers.on_chip(peer, options.chip, names) for peer in peers.PEERS}
    sides = {"tensorweft": ours, **theirs}
    print(f"On {options.chip}: dispatches / workgroups of the largest")
    for name, *cells in table(names, sides):
        print(f"{name:42}", *(f"{cell:26}" for cell in cells))
    if options.publish:
        listed = [name for name in names if name in _IN_DOCS or any(name in each for each in theirs.values())]
        header, *rows = (f"| {' | '.join(cells)} |\n" for cells in table(listed, sides))
        text = "".join([header, "|---" * (1 + len(sides)) + "|\n", *rows])
        between_marks = r"(?s)(?<=<!-- dry GPU -->\n).*(?=<!-- end of dry GPU -->)"
        _PAGE.write_text(re.sub(between_marks, lambda _: text, _PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    missed = [f"MISSED in {name}: {fault}" for name in names for fault in faults(jobs[name], ours[name])]
    print(*missed, sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
