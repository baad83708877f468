from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.testing._case import Case, CaseGenerator, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Array, Data, widened


def _softmax(q: Array, k: Array, mask: Array | None, lengths: Array | None, scale: float) -> tuple[Array, Array]:
    """The weights, and the statistics."""
    scores = widened(q) @ widened(k).swapaxes(-1, -2) * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + widened(mask)
    if lengths is not None:
        scores = np.where(np.arange(k.shape[-2]) < lengths, scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - top)
    total = weights.sum(-1, keepdims=True)
    return weights / np.maximum(total, 1e-300), np.concatenate([np.where(total == 0, 0, top), total], -1)


def _forward(v: Array, **others: Any) -> tuple[Array, Array]:
    weights, statistics = _softmax(**others)
    y = weights @ widened(v)
    return y, np.broadcast_to(statistics, (*y.shape[:-1], 2))


def _gradient(
    v: Array, y: Array, statistics: Array, dy: Array, needed: tuple[str, ...], **others: Any
) -> tuple[Array, ...]:
    weights, _ = _softmax(**others)
    slopes = weights * (dy @ v.swapaxes(-1, -2) - (dy * y).sum(-1, keepdims=True)) * others["scale"]
    factors = {
        "q": (slopes, others["k"]),
        "k": (slopes.swapaxes(-1, -2), others["q"]),
        "v": (weights.swapaxes(-1, -2), dy),
    }
    return tuple(np.matmul(*factors[name]) for name in needed)


def _attending(label: str, data: Data, queries: int, keys: int, depth: int, **masks: Array) -> Case:
    inputs = {
        "q": data.random(2, 3, queries, depth),
        "k": data.random(2, 1, keys, depth),
        "v": data.random(1, 1, keys, 5),
    }
    close = Tolerance(64, largest, signed_zeros=False)
    return Case(label, {**inputs, "mask": None, "lengths": None, **masks}, {"scale": 0.25}, close)


def _attentions(name: str, data: Data) -> Iterator[Case]:
    yield _attending("an added mask", data, 5, 7, 4, mask=data.random(1, 3, 5, 7))


def _attention_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _attending("a boolean mask", data, 5, 7, 3, mask=data.random(2, 1, 1, 7) > 0).as_views()
    yield _attending("lengths", data, 3, 150, 4, lengths=np.array([0, 70, 200], np.int32).reshape(1, 1, 3, 1))
    for sizes in ((90, 9, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)):
        yield _attending("{} queries and {} keys of {}".format(*sizes), data, *sizes)


def _backward(cases: CaseGenerator) -> CaseGenerator:
    def generate(name: str, data: Data) -> Iterator[Case]:
        for case in cases(name, data):
            y, statistics = (x.astype(case.inputs["q"].dtype) for x in _forward(**case.inputs, **case.attrs))
            inputs = {**case.inputs, "y": y, "statistics": statistics, "dy": data.random(*y.shape)}
            yield replace(case, inputs=inputs, attrs={**case.attrs, "needed": ("k", "q", "v")})

    return generate


# A case's results all have one dtype, which rules out 16-bit floats beside their float32 statistics.
_WIDE = of_kinds("f", halves=False)
ROWS = {
    names.Attention: Row(of_kinds("f"), _attentions, _attention_shapes, lambda **given: _forward(**given)[0]),
    names.AttentionForward: Row(_WIDE, _attentions, _attention_shapes, _forward),
    names.AttentionGradient: Row(_WIDE, _backward(_attentions), _backward(_attention_shapes), _gradient),
}
