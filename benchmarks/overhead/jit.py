"""jit against eager on webgpu, and how its costs grow.

`python -m benchmarks.overhead.jit` runs these alone.
"""

import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np

import tensorweft as tw
from benchmarks.report import Row, in_words, report
from examples import digits

LARGE = 2**24


def ten_ops(x: tw.Tensor, y: tw.Tensor) -> tw.Tensor:
    return tw.maximum(abs((x * 2 + 1) * y - x) * 0.5 + y, 1) * x - 3


def long_chain(rounds: int = 7) -> Row:
    x, y = (tw.random.uniform(LARGE, seed=seed) for seed in (0, 1))
    sides = tw.jit(ten_ops), ten_ops
    tw.testing.assert_allclose(sides[0](x, y)[::4099], ten_ops(x[::4099], y[::4099]), rtol=0)
    turns = [[timeit.timeit(lambda f=f: f(x, y)[0].item(), number=1) for f in sides] for _ in range(rounds)]
    times = np.min(turns, axis=0).tolist()
    return Row("jit, 10 ops on 2^24: speed / eager's", times[1] / times[0], ">=", 4, in_words(*times))


def training_step() -> Iterator[Row]:
    """Compare the demo's step with and without jit. Time in Python is the call alone, without submitting its batch."""
    batch = tw.random.uniform((digits.BATCH, 64), seed=0), tw.arange(digits.BATCH) % 10
    sides = []
    for step in (digits.train_step, digits.train_step.__wrapped__):
        parameters = digits.initial_parameters()
        state = parameters, {name: tw.zeros_like(value) for name, value in parameters.items()}
        sides.append(lambda step=step, state=state: step(*state, batch))
    tw.testing.assert_allclose(*([side() for _ in range(5)][-1] for side in sides), rtol=1e-4)

    def measure(side: Callable[[], object]) -> tuple[float, int]:
        tw.synchronize()
        with tw.profile() as profile:
            side()
        tw.synchronize()
        return timeit.timeit(side, number=1), profile.dispatches

    times, counts = np.median([[measure(side) for side in sides] for _ in range(101)], axis=0).T.tolist()
    detail = f"{counts[0]:.0f} against {counts[1]:.0f}"
    yield Row("jit, training step: dispatches / eager's", counts[0] / counts[1], "<=", 0.5, detail)
    yield Row("jit, training step: time in Python / eager's", times[0] / times[1], "<=", 0.2, in_words(*times))


def layers(x: tw.Tensor, w: tw.Tensor, ops: int) -> tw.Tensor:
    for _ in range(ops // 5):
        x = tw.tanh(x @ w + 0.1) - x * 0.5
    return x


def growth() -> Row:
    """How the time of the first call grows with the number of ops. Shaders are cached, so only our own work counts."""
    x = tw.ones((4, 4))

    def first_call(ops: int) -> float:
        start = time.perf_counter()
        tw.jit(layers, static_argnames="ops")(x, x, ops).numpy()
        return time.perf_counter() - start

    first_call(100)
    times = [statistics.median(first_call(ops) for _ in range(3)) for ops in (10_000, 1000)]
    return Row("jit, first call: 10,000 ops / 1,000", times[0] / times[1], "<=", 13, in_words(*times))


def many_parameters(count: int, captured: bool) -> Callable[[], object]:
    """A jitted step with momentum. It updates a module that it captures, or returns new tensors for its arguments."""
    if captured:
        model = tw.nn.Sequential(*(tw.nn.Linear(4, 4) for _ in range(count // 2)))
        optimizer, x = tw.optim.SGD(model, 0.01, momentum=0.9), tw.ones((2, 4))
        return tw.jit(lambda: optimizer.step(tw.grad(lambda model: (model(x) ** 2).mean())(model)))

    @tw.jit
    def step(weights: list[tw.Tensor], velocities: list[tw.Tensor]) -> tuple[list[tw.Tensor], list[tw.Tensor]]:
        grads = tw.grad(lambda weights: sum((w * w).sum() for w in weights))(weights)
        velocities = [0.9 * v + g for v, g in zip(velocities, grads, strict=True)]
        return [w - 0.01 * v for w, v in zip(weights, velocities, strict=True)], velocities

    state = [[tw.ones(4) for _ in range(count)] for _ in range(2)]
    return lambda: state.__setitem__(slice(None), step(*state))


def scaling(device: str, captured: bool, rounds: int = 15) -> Row:
    """How a step's time grows with the number of parameters, in this thread's CPU time, submission included."""
    before = tw.get_backend()
    tw.set_backend(device)
    try:
        steps = [many_parameters(count, captured) for count in (2000, 200)]

        def measure(step: Callable[[], object]) -> float:
            return timeit.timeit(lambda: (step(), tw.synchronize()), timer=time.thread_time, number=1)

        times = np.min([[measure(step) for step in steps] for _ in range(rounds)], axis=0).tolist()
    finally:
        tw.set_backend(before)
    name = f"jit, {device}: 2,000 {'captured' if captured else 'passed'} parameters / 200"
    return Row(name, times[0] / times[1], "<=", 13, in_words(*times))


def rows() -> Iterator[Row]:
    yield long_chain()
    yield from training_step()
    yield growth()
    yield from (scaling(device, captured) for device in ("cpu", "webgpu") for captured in (True, False))


if __name__ == "__main__":
    tw.set_backend("webgpu")
    sys.exit(report(rows()))
