"""The workloads of several ops, written once for all Python libraries. browser/programs.js has them in JavaScript."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.peers.workloads import CHAIN_PAIRS, HEADS, SMALL_PAIRS


class Layers(NamedTuple):
    """The functions whose API differs between the libraries. All but `swap` work on the last axis."""

    relu: Callable[[Any], Any]
    softmax: Callable[[Any], Any]
    log_softmax: Callable[[Any], Any]
    normalize: Callable[[Any], Any]
    swap: Callable[[Any, int, int], Any]


def chain(x: Any, factor: Any, term: Any, pairs: int = CHAIN_PAIRS) -> Any:
    for _ in range(pairs):
        x = x * factor + term
    return x


def small_chain(x: Any, factor: Any, term: Any) -> Any:
    return chain(x, factor, term, SMALL_PAIRS)


def attention(layers: Layers, q: Any, k: Any, v: Any) -> Any:
    return layers.softmax(q @ layers.swap(k, -1, -2) * q.shape[-1] ** -0.5) @ v


def _loss(layers: Layers, scores: Any, labels: Any) -> Any:
    return (layers.log_softmax(scores) * labels).sum() * (-1 / labels.shape[0])


def mlp_loss(parameters: Sequence[Any], layers: Layers, x: Any, labels: Any) -> Any:
    w1, b1, w2, b2 = parameters
    return _loss(layers, layers.relu(x @ w1 + b1) @ w2 + b2, labels)


def transformer_loss(parameters: Sequence[Any], layers: Layers, x: Any, labels: Any) -> Any:
    for first in range(0, len(parameters) - 1, 6):
        *projections, mix, up, down = parameters[first : first + 6]
        normal = layers.normalize(x)
        heads = [layers.swap((normal @ w).reshape((*x.shape[:2], HEADS, -1)), 1, 2) for w in projections]
        x = x + layers.swap(attention(layers, *heads), 1, 2).reshape(x.shape) @ mix
        x = x + layers.relu(layers.normalize(x) @ up) @ down
    return _loss(layers, x @ parameters[-1], labels)


LOSSES = {"mlp_step": mlp_loss, "transformer_step": transformer_loss}

COMMON: dict[str, Callable[..., Any]] = {
    "matmul": lambda a, b: a @ b,
    "matmul_at": lambda a, b: a.T @ b,
    "matmul_bt": lambda a, b: a @ b.T,
    "sum_0": lambda x: x.sum(0),
    "sum_1": lambda x: x.sum(1),
    "sum": lambda x: x.sum(),
    "add": lambda a, b: a + b,
    "chain": chain,
    "cumsum": lambda x: x.cumsum(1),
    "small_eager": small_chain,
    "small_compiled": small_chain,
}
"""The ops that are written the same way in every library."""
