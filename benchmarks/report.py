"""Printing measured figures next to their targets."""

import timeit
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    figure: float
    bound: str
    target: float
    detail: str

    @property
    def met(self) -> bool:
        return self.figure >= self.target if self.bound == ">=" else self.figure <= self.target


def best_times(*sides: Callable[[], object], rounds: int = 15, calls: int = 1) -> list[float]:
    """The best time in seconds for one call of each function. The functions are timed in alternation."""
    times = [[timeit.timeit(side, number=calls) / calls for side in sides] for _ in range(rounds)]
    return list(map(min, zip(*times, strict=True)))


def in_words(ours: float, theirs: float) -> str:
    unit, factor = ("ms", 1e3) if ours > 1e-3 else ("us", 1e6)
    return f"{ours * factor:.4g} {unit} against {theirs * factor:.4g} {unit}"


def report(rows: Iterable[Row]) -> int:
    """Print each row as it comes. The exit status is 1 if a target is missed."""
    missed = 0
    for row in rows:
        verdict = "ok" if row.met else "MISSED"
        print(f"{row.name:60}{row.figure:7.2f}  {row.bound} {row.target:<5} {verdict:7}{row.detail}", flush=True)
        missed += not row.met
    return int(missed > 0)
