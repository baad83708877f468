"""How each kernel's time grows from a million elements to ten million, and five compared with NumPy and a copy.

`python -m benchmarks.workloads.scaling sort fft` runs only the jobs so named.
"""

import sys
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tensorweft as tw
from benchmarks.report import Row, in_words, report

SIZES, ROUNDS, MOST_GROWTH = (10**6, 10**7), 5, 13
COLUMNS = 1000


class Operands:
    """The same data for either library."""

    def __init__(self, xp: Any, size: int) -> None:
        rng = np.random.default_rng(0)
        self.x = xp.asarray(rng.random(size, np.float32))
        self.positions = xp.asarray(rng.integers(0, size, size, np.int32))
        self.few = self.positions % (SIZES[0] // 10)
        self.z = self.x.astype("complex64")
        self.rows = self.x.reshape(-1, COLUMNS)
        self.table = xp.asarray(np.linspace(0, 1, COLUMNS + 1, dtype=np.float32) ** 2)
        self.matrices = self.x.reshape(-1, 5, 5) + 5 * xp.eye(5, dtype="float32")
        self.positive = self.matrices + self.matrices.mT


def scattered(xp: Any, data: Operands) -> Any:
    result = xp.zeros_like(data.x)
    result[data.positions] = data.x
    return result


JOBS: dict[str, Callable[[Any, Operands], Any]] = {
    "copy": lambda xp, d: d.x.copy(),
    "sort": lambda xp, d: xp.sort(d.x),
    "cumsum": lambda xp, d: xp.cumsum(d.positions, dtype="int32"),
    "transposing copy": lambda xp, d: d.rows.T.copy(),
    "gather": lambda xp, d: d.x[d.positions],
    "fft": lambda xp, d: xp.fft.fft(d.z),
    "add": lambda xp, d: d.x + d.x,
    "sin": lambda xp, d: xp.sin(d.x),
    "where": lambda xp, d: xp.where(d.x > 0.5, d.x, 0),
    "concatenate": lambda xp, d: xp.concatenate([d.rows, d.rows], 1),
    "sum": lambda xp, d: xp.sum(d.x),
    "column maxima": lambda xp, d: xp.max(d.rows, 0),
    "argmax": lambda xp, d: xp.argmax(d.x),
    "cumprod": lambda xp, d: xp.cumprod(d.positions, dtype="int32"),
    "argsort": lambda xp, d: xp.argsort(d.x, stable=True),
    "gather from a small table": lambda xp, d: d.x[: SIZES[0] // 10][d.few],
    "searchsorted": lambda xp, d: xp.searchsorted(d.table, d.x),
    "scatter": scattered,
    "bincount": lambda xp, d: xp.bincount(d.positions, d.x),
    "mask": lambda xp, d: d.x[d.x > 0.5],
    "histogram": lambda xp, d: xp.histogram(d.x, d.table)[0],
    "matrix @ vector": lambda xp, d: d.rows @ d.x[:COLUMNS],
    "correlate": lambda xp, d: xp.correlate(d.x, d.x[:9]),
    "cholesky": lambda xp, d: xp.linalg.cholesky(d.positive),
    "inv": lambda xp, d: xp.linalg.inv(d.matrices),
    "qr": lambda xp, d: xp.linalg.qr(d.matrices, "r"),
}
BESIDE_NUMPY = ("sort", "cumsum", "transposing copy", "gather", "fft")
RANDOM_ACCESS = ("gather", "scatter", "bincount")  # the small size fits in a processor's cache, and the large does not


def best_times(sides: Sequence[Callable[[], object]]) -> list[float]:
    """The best time in seconds of each function. The functions are timed in alternation."""
    return list(np.min([[timeit.timeit(side, number=1) for side in sides] for _ in range(ROUNDS)], axis=0))


def finished(job: Callable[[Any, Operands], Any], data: Operands) -> Callable[[], object]:
    return lambda: (job(tw, data), tw.synchronize())


def rows(names: Sequence[str] = ()) -> Iterator[Row]:
    small, large, small_host, host = (Operands(xp, size) for xp in (tw, np) for size in SIZES)
    for name in names or JOBS:
        job = JOBS[name]
        want = np.asarray(job(np, host))
        tw.testing.assert_allclose(
            job(tw, large), want, rtol=1e-4, atol=1e-6 * (want.dtype.kind in "fc") * abs(want).max()
        )
        sides = [finished(job, small), finished(job, large)]
        if name in BESIDE_NUMPY:
            sides += [lambda job=job: job(np, host), finished(JOBS["copy"], large)]
        before, after, *others = best_times(sides)
        detail = in_words(after, before)
        if others:
            # The least that the job must read and write, as a multiple of a copy's bytes.
            traffic = {"gather": 1.5, "fft": 2}.get(name, 1)
            detail += f"; NumPy {others[0] * 1e3:.4g} ms; {traffic * others[1] / after:.1%} of a copy's bandwidth"
        most = MOST_GROWTH
        if name in RANDOM_ACCESS:
            numpys = best_times([lambda job=job, data=data: job(np, data) for data in (small_host, host)])
            detail, most = (
                f"{detail}; NumPy's grows {numpys[1] / numpys[0]:.0f}x",
                max(most, round(numpys[1] / numpys[0])),
            )
        yield Row(f"webgpu {name}: time at 10^7 / at 10^6", after / before, "<=", most, detail)


if __name__ == "__main__":
    tw.set_backend("webgpu")
    tw.set_fallback("raise")
    sys.exit(report(rows(sys.argv[1:])))
