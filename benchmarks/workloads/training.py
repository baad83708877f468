"""Check that 2,000 steps of the demo's training leak nothing, even with the cycle collector off."""

import gc
import time
from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

import tensorweft as tw
from benchmarks.report import Row
from examples import digits

STEPS = 2000


def rows(
    data: tuple[np.ndarray, np.ndarray], gauges: Mapping[str, Callable[[], int]] = MappingProxyType({})
) -> list[Row]:
    """Live bytes and each of `gauges` are read after every epoch, and must not change."""
    (examples, _), parameters, rng = digits.split(*data), digits.initial_parameters(), np.random.default_rng(0)
    velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}
    gauges = {"live bytes": lambda: tw.memory().live_bytes, **gauges}

    def epoch() -> int:
        steps = len([digits.train_step(parameters, velocities, batch) for batch in digits.batches(examples, rng)])
        tw.synchronize()
        return steps

    gc.collect()
    gc.disable()
    epoch()
    readings = {name: [] for name in gauges}
    steps, start = 0, time.perf_counter()
    with tw.profile(timed=False) as profile:
        while steps < STEPS:
            steps += epoch()
            for name, gauge in gauges.items():
                readings[name].append(gauge())
    gc.enable()
    pace = f"{(time.perf_counter() - start) / steps * 1e3:.2f} ms and {profile.dispatches // steps} dispatches a step"
    changes = [
        Row(f"{STEPS} training steps: change in {name}", max(seen) - min(seen), "<=", 0, f"at {seen[0]:,}")
        for name, seen in readings.items()
    ]
    return [*changes, Row(f"{STEPS} training steps: compiles after epoch 1", profile.compiles, "<=", 0, pace)]
