from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.testing._case import Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Array, Data, widened


def _attention(q: Array, k: Array, v: Array, mask: Array | None, lengths: Array | None, scale: float) -> Array:
    scores = widened(q) @ widened(k).swapaxes(-1, -2) * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + widened(mask)
    if lengths is not None:
        scores = np.where(np.arange(k.shape[-2]) < lengths, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    result: Array = weights @ widened(v) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return result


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


ROWS = {names.Attention: Row(of_kinds("f"), _attentions, _attention_shapes, _attention)}
