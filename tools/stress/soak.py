"""Run a million mixed ops over changing shapes on each backend, and exit with 1 if memory grows. For Linux."""

import argparse
import random
import resource
import sys
import warnings
from pathlib import Path

import numpy as np

import tensorweft as tw

PARTS = 10
"""The run is divided into this many parts. Memory may grow during the first half, while the caches fill."""
MOST_GROWTH = 16 * 2**20


@tw.jit
def jitted(x: tw.Tensor, scale: float) -> tw.Tensor:
    return tw.tanh(x * scale).sum(axis=0)


def round_of_work(rng: random.Random) -> None:
    rows, columns = rng.randint(2, 96), rng.randint(2, 96)
    array = np.full((rows, columns), 0.5, np.float32)
    x, w = tw.array(array), tw.random.normal((columns, rng.randint(2, 32)))
    gradient = tw.grad(lambda w: tw.mean(tw.nn.relu(x @ w) ** 2))(w)
    w -= rng.random() * gradient
    x[rng.randrange(rows)] += 1
    y = tw.concatenate([x, x[::-1]]).astype("float16").T[1:].max(axis=1)
    tw.sort(tw.where(y > 1, y, -y)).cumsum()
    tw.vmap(tw.dot)(x, x)[tw.arange(rows) % 2]
    jitted(x[: 2 + rows % 3, :2] if rng.random() < 0.99 else x, rng.random())
    try:
        x @ x[:1]
    except ValueError:
        if rng.random() < 0.02 and x.sum().item() != array.sum() + columns:
            sys.exit(f"The sum of shape {x.shape} is wrong.")


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def is_flat(ops: int) -> bool:
    rng, history = random.Random(0), []
    with tw.profile(timed=False) as profile:
        for _ in range(50):
            round_of_work(rng)
    for part in range(1, PARTS + 1):
        for _ in range(ops * 50 // len(profile.kernels) // PARTS + 1):
            round_of_work(rng)
        tw.synchronize()
        memory = tw.memory()
        history.append(figures := (resident_bytes(), memory.live_bytes, memory.pooled_bytes))
        print(
            "{}, {:>9,} ops: {:,} bytes resident, {:,} live, {:,} pooled".format(
                tw.get_backend(), ops * part // PARTS, *figures
            ),
            flush=True,
        )
    resident, live, pooled = np.subtract(history[-1], history[PARTS // 2 - 1])
    return resident < MOST_GROWTH and pooled < MOST_GROWTH and live < 2**16


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=10**6)
    parser.add_argument("--backend", action="append", help="by default cpu, then webgpu")
    options, status = parser.parse_args(), 0
    warnings.filterwarnings("ignore", "jit: ")  # jit warns that the shapes keep changing
    tw.set_fallback("raise")
    for backend in options.backend or ["cpu", "webgpu"]:
        tw.set_backend(backend)
        if not is_flat(options.ops):
            status = print(f"Memory grows on {backend}.") or 1
    return status


if __name__ == "__main__":
    sys.exit(main())
