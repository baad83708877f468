"""Sparse matrices compared with SciPy's, and with our dense matmul.

`python -m benchmarks.workloads.sparse` runs these alone.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import tensorweft as tw
from benchmarks.report import Row, best_times, in_words, report
from tensorweft.engine.backends.devices import find_backend
from tensorweft.sparse import SparseTensor

SIDE, ENTRIES, ROUNDS = 10**6, 10**7, 3
DENSITY, SIDES_AND_COLUMNS = 0.01, ((4096, 256), (4096, 64), (2048, 2048), (1024, 1024))

JOBS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "x @ vector": lambda x, other, vector: x @ vector,
    "x + x": lambda x, other, vector: x + x,
    "x + other": lambda x, other, vector: x + other,
    "x.T": lambda x, other, vector: x.T.tocsr() if isinstance(x, csr_array) else x.T,
}


def matrix(side: int, entries: int, seed: int = 0, long_rows: int = 0) -> csr_array:
    """A random square matrix. If `long_rows` is not 0, that many rows hold nine tenths of the entries."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(0, side, (2, entries), np.int32)
    if long_rows:
        at = rng.choice(long_rows * side, entries * 9 // 10, replace=False)
        rows[: len(at)], columns[: len(at)] = at // side * (side // long_rows), at % side
    values = 1 - rng.random(entries, np.float32)  # never 0, which SciPy would drop from a sum
    return csr_array((values, (rows, columns)), (side, side))


def finish(job: Callable[[], Any]) -> None:
    result = job()
    if isinstance(result, tw.Tensor | SparseTensor):
        elements = result.values if isinstance(result, SparseTensor) else result
        elements[(0,) * elements.ndim].item()


def race(*jobs: Callable[[], Any], rounds: int = ROUNDS) -> list[float]:
    """The best time in seconds of each job, until one element of its result is on the host."""
    return best_times(*(functools.partial(finish, job) for job in jobs), rounds=rounds)


def check(got: Any, want: Any) -> None:
    if isinstance(got, SparseTensor):
        assert got.nnz == want.nnz and abs(got.to_scipy() - want).max() < 1e-6
    else:
        tw.testing.assert_allclose(got, want, rtol=1e-4)


def peak_of(job: Callable[[], Any]) -> int:
    """The peak bytes that `job` allocates, including its result."""
    before = tw.memory().live_bytes
    find_backend(None).ledger.peak = before
    finish(job)
    return tw.memory().peak_bytes - before


def large() -> Iterator[Row]:
    theirs = matrix(SIDE, ENTRIES), matrix(SIDE, ENTRIES, seed=1), np.random.default_rng(2).random(SIDE, np.float32)
    ours = *map(SparseTensor.from_scipy, theirs[:2]), tw.array(theirs[2])
    for name, job in JOBS.items():
        sides = functools.partial(job, *ours), functools.partial(job, *theirs)
        check(sides[0](), sides[1]())
        own = ours[0].nbytes + (ours[1].nbytes if "other" in name else 0)
        detail = f"{in_words(*race(*sides))} in SciPy"
        yield Row(f"sparse {name}: peak bytes / the operands'", 1 + peak_of(sides[0]) / own, "<=", 6, detail)


def products(name: str, target: float, *matrices: csr_array) -> Row:
    """The time of a matrix-vector product with the first matrix, divided by the time with the second."""
    jobs = []
    for each in matrices:
        vector = np.ones(each.shape[1], np.float32)
        jobs.append(functools.partial(operator.matmul, SparseTensor.from_scipy(each), tw.array(vector)))
        check(jobs[-1](), each @ vector.astype(np.float64))
    times = race(*jobs, rounds=3 * ROUNDS)
    return Row(f"sparse x @ vector: {name}", times[0] / times[1], "<=", target, in_words(*times))


def against_dense(side: int, columns: int) -> Row:
    theirs = matrix(side, round(DENSITY * side**2))
    b = np.random.default_rng(1).random((side, columns), np.float32)
    x, dense, y = SparseTensor.from_scipy(theirs), tw.array(theirs.toarray()), tw.array(b)
    check(x @ y, theirs @ b)
    ours, full, scipys = race(lambda: x @ y, lambda: dense @ y, lambda: theirs @ b, rounds=5 * ROUNDS)
    detail = f"{in_words(ours, full)}, and {scipys * 1e3:.3g} ms in SciPy"
    return Row(f"sparse {side}^2 at 1% @ {columns} columns: speed / dense", full / ours, ">=", 10, detail)


def rows() -> Iterator[Row]:
    yield from large()
    even = matrix(SIDE, ENTRIES)
    yield products("time with 10 long rows / even", 1.5, matrix(SIDE, ENTRIES, long_rows=10), even)
    yield products("time of 10^7 entries / 10^6", 13, even, matrix(SIDE, ENTRIES // 10))
    # A software adapter pays in full for each load, and a sparse product has one for each multiply-add.
    if "hardware" in tw.zeros(1).device.description:
        yield from (against_dense(*each) for each in SIDES_AND_COLUMNS)


if __name__ == "__main__":
    tw.set_backend("webgpu")
    tw.set_fallback("raise")
    sys.exit(report(rows()))
