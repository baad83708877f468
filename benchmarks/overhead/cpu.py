"""The cpu backend compared with NumPy, autograd and JAX.

`python -m benchmarks.overhead.cpu` runs these alone.
"""

import functools
import sys
from collections.abc import Iterator, Sequence

import autograd
import autograd.numpy as anp
import jax
import numpy as np

import tensorweft as tw
from benchmarks.peers import ours
from benchmarks.peers.answers import layers_in
from benchmarks.peers.programs import mlp_loss
from benchmarks.peers.workloads import BY_NAME, operands
from benchmarks.report import Row, best_times, in_words, report

LARGE = 2**24


def add(size: int, name: str, target: float, calls: int) -> Row:
    a, b = np.random.default_rng(0).random((2, size), np.float32)
    x, y = (tw.asarray(array, device="cpu", copy=False) for array in (a, b))  # the very same memory
    tw.testing.assert_allclose(tw.add(x, y), a + b, rtol=0)
    times = best_times(lambda: tw.add(x, y), lambda: np.add(a, b), calls=calls)
    return Row(f"cpu add {name}: time / np.add's", times[0] / times[1], "<=", target, in_words(*times))


def by_hand(parameters: Sequence[np.ndarray], x: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Backpropagation as one derives it on paper, where the softmax's gradient is its result minus the labels."""
    w1, b1, w2, b2 = parameters
    hidden = np.maximum(x @ w1 + b1, 0)
    scores = hidden @ w2 + b2
    odds = np.exp(scores - scores.max(1, keepdims=True))
    to_scores = (odds / odds.sum(1, keepdims=True) - labels) / len(x)
    to_hidden = to_scores @ w2.T * (hidden > 0)
    return [x.T @ to_hidden, to_hidden.sum(0), hidden.T @ to_scores, to_scores.sum(0)]


def gradient(name: str, calls: int) -> Iterator[Row]:
    x, labels, *parameters = arrays = operands(BY_NAME[f"MLP step {name}"])
    sides = {"NumPy": functools.partial(by_hand, parameters, x, labels)}
    sides["autograd"] = functools.partial(autograd.grad(mlp_loss), parameters, layers_in(anp), x, labels)
    for library, layers, place in (
        (tw, ours.LAYERS, functools.partial(tw.array, device="cpu")),
        (jax, layers_in(jax.numpy), jax.numpy.array),
    ):
        given, wait = list(map(place, arrays)), jax.block_until_ready if library is jax else lambda result: result
        eager = library.grad(lambda parameters, x, labels, layers=layers: mlp_loss(parameters, layers, x, labels))
        for title, function in {library.__name__: eager, f"{library.__name__}, jitted": library.jit(eager)}.items():
            sides[title] = lambda f=function, xs=given, wait=wait: wait(f(xs[2:], *xs[:2]))
    for side in sides.values():
        for got, want in zip(side(), sides["NumPy"](), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    times = dict(zip(sides, best_times(*sides.values(), calls=calls), strict=True))
    for own, peer, in_jax, target in (
        ("tensorweft", "autograd", "jax", 1),
        ("tensorweft, jitted", "NumPy", "jax, jitted", 1.3),
    ):
        detail = f"{in_words(times[own], times[peer])}, and {times[in_jax] * 1e6:.0f} us in JAX"
        title = f"cpu gradient of {name}{own.removeprefix('tensorweft')}: time / {peer}'s"
        yield Row(title, times[own] / times[peer], "<=", target, detail)


def rows() -> Iterator[Row]:
    yield add(8, "8", 10, calls=10_000)
    yield add(LARGE, "2^24", 1.05, calls=3)
    yield from gradient("64-128-10", calls=50)
    yield from gradient("784-256-10", calls=5)


if __name__ == "__main__":
    sys.exit(report(rows()))
