from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Array, Data, widened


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
    yield _normalizing("NaN and infinities", data.with_non_finite(data.random(9, 9)), False)


def _layer_norm_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _normalizing(
        "a narrow weight", data.random(70, 9), True, weight=Data(dtypes.float16).random(9)
    ).as_views()
    for shape in ((2, 1001), (5,), (0, 3), (3, 0)):
        yield _normalizing(f"shape {shape}", data.random(*shape), True)


ROWS = {names.LayerNorm: Row(of_kinds("f"), _layer_norms, _layer_norm_shapes, _layer_norm)}
