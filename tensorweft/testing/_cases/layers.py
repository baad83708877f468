"""The kernels of neural networks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import EITHER_ZERO, Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._cases.reductions import tolerance_of_sums
from tensorweft.testing._data import Array, Data, widened


def _convolution(label: str, x: Array, weight: Array, **given: Any) -> Case:
    ones = (1,) * (x.ndim - 2)
    attrs = {"stride": ones, "padding": ((0, 0),) * len(ones), "dilation": ones, "spread": ones, "groups": 1} | given
    return Case(label, {"x": x, "weight": weight}, attrs, tolerance_of_sums(names.Conv))


def _convolutions(name: str, data: Data) -> Iterator[Case]:
    geometry = {"stride": (2, 1), "padding": ((1, 2), (-1, 3)), "dilation": (1, 2), "spread": (1, 3), "groups": 2}
    yield _convolution("every attr", data.random(2, 6, 7, 5), data.random(4, 3, 3, 2), **geometry)
    if data.kind == "f":
        yield _convolution("NaN and infinities", data.spoiled(data.random(9, 9))[None, None], data.ties(2, 1, 1, 3))


def _convolution_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _convolution("two images", data.random(2, 3, 7, 5), data.random(5, 3, 3, 2)).as_views()
    shapes: dict[str, tuple[Shape, Shape]] = {
        "several tiles": ((3, 5, 13, 11), (67, 5, 3, 3)),
        "a long window": ((1, 2, 9001), (3, 2, 8999)),
        "three axes": ((2, 2, 4, 5, 6), (3, 2, 2, 3, 2)),
        "no images": ((0, 2, 4), (3, 2, 2)),
        "no channels": ((2, 0, 4), (3, 0, 2)),
    }
    for label, (x, weight) in shapes.items():
        yield _convolution(label, data.random(*x), data.random(*weight))
    yield _convolution("depthwise", data.random(2, 5, 6, 6), data.random(5, 1, 3, 3), groups=5)


def _linear(x: Array, weight: Array, scales: Array | None, offsets: Array | None) -> Array:
    if scales is not None and offsets is not None:
        if weight.dtype == np.uint8:
            weight = np.stack([weight & 15, weight >> 4], -1).reshape(*scales.shape, 2 * weight.shape[2])
        weight = (weight * widened(scales)[..., None] + offsets[..., None]).reshape(len(weight), x.shape[1])
    product: Array = widened(x) @ widened(weight).T
    return product


def _linears(name: str, data: Data, rows: int = 5, columns: int = 7, blocks: int = 3) -> Iterator[Case]:
    x, close = data.random(rows, 16 * blocks), Tolerance(64, largest, signed_zeros=False)
    for dtype, width in ((dtypes.int8, 16), (dtypes.uint8, 8)):
        scales, offsets = data.random(2, columns, blocks)
        inputs = {"x": x, "weight": Data(dtype).random(columns, blocks, width), "scales": scales, "offsets": offsets}
        yield Case(f"{rows} rows by {columns} of {dtype}", inputs, {}, close)
    if data.dtype is dtypes.float32:
        inputs = {"x": x, "weight": Data(dtypes.float16).random(columns, 16 * blocks)}
        yield Case(f"{rows} rows by {columns} of float16", {**inputs, "scales": None, "offsets": None}, {}, close)


def _linear_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_linears(name, data)).as_views()
    for sizes in ((1, 67, 80), (67, 131, 4), (0, 3, 1)):
        yield from _linears(name, data, *sizes)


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


def _pooling(name: str, label: str, x: Array, window: Shape, **given: Any) -> Iterator[Case]:
    none = ((0, 0),) * len(window)
    attrs = {"window": window, "stride": window, "padding": none, "dilation": (1,) * len(window)} | given
    if name == names.AvgPool:
        for counted in dict.fromkeys([none, attrs["padding"]]):
            yield Case(f"{label}, counting {counted}", {"x": x}, {**attrs, "counted": counted}, tolerance_of_sums(name))
    else:
        yield Case(label, {"x": x}, {**attrs, "positions": False}, EITHER_ZERO)
        yield Case(f"{label}, positions", {"x": x}, {**attrs, "positions": True})


def _poolings(name: str, data: Data) -> Iterator[Case]:
    geometry = {"stride": (2, 1), "padding": ((1, 2), (0, 3)), "dilation": (1, 2)}
    yield from _pooling(name, "every attr", data.ties(2, 3, 7, 5), (3, 2), **geometry)
    if data.kind == "f":
        yield from _pooling(name, "NaN and infinities", data.spoiled(data.random(9, 9)), (2,))


def _pooling_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_pooling(name, "two images", data.random(2, 3, 7, 5), (3, 2))).as_views()
    yield from _pooling(name, "three axes", data.random(2, 2, 3, 4, 5, 6), (2, 3, 2), stride=(1, 2, 3))
    yield from _pooling(name, "a long window", data.random(1, 1030), (1025,), stride=(2,))
    yield from _pooling(name, "no images", data.random(0, 2, 4), (2,))


def _layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float, centered: bool) -> Array:
    x, count = widened(x), max(x.shape[-1], 1)
    x = x - x.sum(-1, keepdims=True) / count if centered else x
    y: Array = x / np.sqrt((x * x).sum(-1, keepdims=True) / count + eps)
    return y * (1 if weight is None else widened(weight)) + (0 if bias is None else widened(bias))


def _normalizing(label: str, x: Array, centered: bool, **vectors: Array) -> Case:
    inputs = {"x": x, "weight": None, "bias": None, **vectors}
    return Case(label, inputs, {"eps": 0.125, "centered": centered}, Tolerance(16, largest, signed_zeros=False))


def _layer_norms(name: str, data: Data) -> Iterator[Case]:
    yield _normalizing("centered", data.random(2, 3, 7), True, weight=data.random(7), bias=data.random(7))
    yield _normalizing("NaN and infinities", data.spoiled(data.random(9, 9)), False)


def _layer_norm_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _normalizing(
        "a narrow weight", data.random(70, 9), True, weight=Data(dtypes.float16).random(9)
    ).as_views()
    for shape in ((2, 1001), (5,), (0, 3), (3, 0)):
        yield _normalizing(f"shape {shape}", data.random(*shape), True)


ROWS = {
    names.AvgPool: Row(of_kinds("f"), _poolings, _pooling_shapes),
    names.LayerNorm: Row(of_kinds("f"), _layer_norms, _layer_norm_shapes, _layer_norm),
    names.MaxPool: Row(of_kinds("iuf"), _poolings, _pooling_shapes),
    names.Attention: Row(of_kinds("f"), _attentions, _attention_shapes, _attention),
    names.Conv: Row((*of_kinds("f"), dtypes.int32, dtypes.int64), _convolutions, _convolution_shapes),
    names.Linear: Row(of_kinds("f"), _linears, _linear_shapes, _linear),
}
