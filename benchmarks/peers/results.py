"""The times of the compared libraries, the targets for those times, and their JSON form."""

import json
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.peers.workloads import ALIGNED, BY_NAME, ROOFLINE, YARDSTICKS
from benchmarks.report import Row, in_words
from tensorweft.measuring.timing import Peaks

US, BY_HAND = "tensorweft", "hand-written WGSL"
FOLDER = Path(__file__).parents[2] / "build" / "bench"
_SECONDS_A_RACE, _FEWEST_ROUNDS, _MOST_ROUNDS = 5, 5, 101
_SLOW, _FAR_BEHIND = 0.5, 2  # in seconds, and as a multiple of the best peer's time

Times = dict[str, list[float]]


def take_turns(rounds: Callable[[list[str], int], Times], names: list[str]) -> Times:
    """Time the libraries `names` in alternation. ``rounds(names, count)`` runs `count` rounds of them.

    A peer that is slow and far behind another is timed only once.
    """
    first = {name: times[0] for name, times in rounds(names, 1).items()}
    peers = {name: seconds for name, seconds in first.items() if name not in (US, *YARDSTICKS)}
    behind = {name: [each] for name, each in peers.items() if each > max(_SLOW, _FAR_BEHIND * min(peers.values()))}
    names = [name for name in names if name not in behind]
    count = min(max(int(_SECONDS_A_RACE / sum(map(first.get, names))), _FEWEST_ROUNDS), _MOST_ROUNDS)
    if count > _FEWEST_ROUNDS:
        rounds(names, count // 4)  # warms up the JavaScript and WebAssembly compilers
    return rounds(names, count) | behind


@dataclass
class Outcome:
    seconds: Times
    """The time of each round, for each library and each yardstick (see `yardsticks`)."""
    absent: dict[str, str] = field(default_factory=dict)
    """For each library that could not run the workload, the reason."""

    def median(self, library: str = US) -> float:
        return statistics.median(self.seconds[library])

    def spread(self, library: str = US) -> float:
        """The interquartile range divided by the median."""
        return float(np.subtract(*np.percentile(self.seconds[library], [75, 25]))) / self.median(library)

    def share(self, yardstick: str) -> float | None:
        """The median over the rounds of the yardstick's time divided by ours."""
        times = self.seconds.get(yardstick)
        return times and float(np.median(np.divide(times, self.seconds[US])))

    @property
    def best_peer(self) -> str | None:
        return min(set(self.seconds) - {US, *YARDSTICKS}, key=self.median, default=None)

    @property
    def lead(self) -> float | None:
        return self.best_peer and self.median(self.best_peer) / self.median()


@dataclass
class Results:
    adapter: str
    command: str
    versions: dict[str, str]
    peaks: Peaks
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    others: list[Row] = field(default_factory=list)
    """The other figures of the same run, which are not per-workload comparisons."""

    def save(self, path: Path) -> None:
        data = asdict(self) | {"peaks": self.peaks._asdict(), "others": [row._asdict() for row in self.others]}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(data, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        data = json.loads(path.read_text(encoding="utf-8"))
        outcomes = {name: Outcome(**each) for name, each in data["outcomes"].items()}
        others = [Row(**row) for row in data["others"]]
        return cls(**data | {"peaks": Peaks(**data["peaks"]), "outcomes": outcomes, "others": others})

    def heading(self) -> str:
        flops, exponentials, copied, read = (f"{each / 1e9:,.1f}" for each in self.peaks)
        rates = f"{flops} GFLOP/s, {exponentials} billion exponentials a second, {copied} GB/s copying, {read} reading"
        return f"On {self.adapter}. Peaks: {rates}."

    def rows_of(self, name: str) -> Iterator[Row]:
        """The targets of one workload."""
        workload, outcome = BY_NAME[name], self.outcomes[name]
        share, rate = outcome.share(ROOFLINE), f"{workload.flops / outcome.median() / 1e9:.4g} GFLOP/s"
        if peer := outcome.best_peer:
            detail = f"{in_words(outcome.median(), outcome.median(peer))} in {peer}, +-{outcome.spread() / 2:.0%}"
            yield Row(f"{name}: speed / the best peer's", outcome.lead, ">=", 1, detail)
        is_gpu = "hardware" in self.adapter  # on a processor, these shares depend on its caches and its vector units
        if workload.is_memory_bound and is_gpu:
            yield Row(f"{name}: share of the roofline", share, ">=", 0.85, f"{outcome.median() * 1e3:.4g} ms")
        if name == "matmul 2048" and is_gpu:
            yield Row(f"{name}: share of the peak", share, ">=", 0.7, rate)
        if workload.like:
            yield Row(f"{name}: rate / {workload.like}'s", outcome.share(ALIGNED), ">=", 0.8, rate)

    def overall(self) -> Iterator[Row]:
        if leads := [outcome.lead for outcome in self.outcomes.values() if outcome.lead]:
            mean = statistics.geometric_mean(leads)
            yield Row("geometric mean of speed / the best peer's", mean, ">=", 1.5, f"of {len(leads)} workloads")
