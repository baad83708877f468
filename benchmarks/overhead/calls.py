"""Prints as JSON the seconds that Python takes for each of many small calls, on the current backend.

`benchmarks.overhead.revisions` runs this file on two revisions, so it uses only released names.
"""

import json
import timeit
from collections.abc import Callable

import numpy as np

import tensorweft as tw
from examples import digits

CALLS, ROUNDS = 8, 50


def eager_calls() -> dict[str, Callable[[], object]]:
    x, target, whole = tw.ones((16, 16)), tw.ones((16, 16)), tw.ones((16, 16), "int32")
    row, indices, array, total, mask = tw.ones(16), tw.arange(16), np.ones((16, 16), np.float32), x.sum(), x > 0
    layer = tw.nn.Linear(16, 16)
    return {
        "x + x": lambda: x + x,
        "x + 1": lambda: x + 1,
        "x + array": lambda: x + array,
        "scalar + 1": lambda: total + 1,
        "x += 1": lambda: target.__iadd__(1),
        "x @ x": lambda: x @ x,
        "astype": lambda: x.astype("int32"),
        "zeros": lambda: tw.zeros(4),
        "sum": x.sum,
        "sum of a mask": mask.sum,
        "sum of int32": whole.sum,
        "cumsum": x.cumsum,
        "cumsum of int32": whole.cumsum,
        "int32 ** int32": lambda: whole**whole,
        "reshape": lambda: x.reshape(-1),
        "x.T": lambda: x.T,
        "split": lambda: tw.split(x, 2),
        "concatenate": lambda: tw.concatenate([x, x]),
        "x[1:]": lambda: x[1:],
        "x[1, 1]": lambda: x[1, 1],
        "x[0] = row": lambda: target.__setitem__(0, row),
        "x[indices]": lambda: x[indices],
        "x[indices, indices]": lambda: x[indices, indices],
        "x[indices] = row": lambda: target.__setitem__(indices, row),
        "take": lambda: tw.take(x, indices, 0),
        "embedding": lambda: tw.nn.embedding(indices, x),
        "Linear": lambda: layer(x),
        "cross_entropy": lambda: tw.nn.cross_entropy(x, indices),
        "grad": lambda: tw.grad(lambda x: tw.tanh(x @ x).sum())(x),
    }


def jitted_calls() -> dict[str, Callable[[], object]]:
    parameters, batch = digits.initial_parameters(), (tw.ones((digits.BATCH, 64)), tw.arange(digits.BATCH) % 10)
    velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}
    model = tw.nn.Sequential(tw.nn.Embedding(10, 16), tw.nn.Linear(16, 10))
    optimizer, tokens = tw.optim.SGD(model, lr=0.1), batch[1]

    @tw.jit
    def step(tokens: tw.Tensor) -> None:
        optimizer.step(tw.grad(lambda model: tw.nn.cross_entropy(model(tokens), tokens))(model))

    return {
        "jit, the demo's step": lambda: digits.train_step(parameters, velocities, batch),
        "jit, a step on tokens and labels": lambda: step(tokens),
    }


def seconds(call: Callable[[], object]) -> float:
    """The best time of one call. Each round starts on an idle GPU, and is short enough to fit in one batch."""
    call()
    return min(timeit.repeat(call, tw.synchronize, number=CALLS, repeat=ROUNDS)) / CALLS


if __name__ == "__main__":
    print(json.dumps({name: seconds(call) for name, call in (eager_calls() | jitted_calls()).items()}))
