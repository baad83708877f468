from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import ANY, Case, Row
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data


def _product(label: str, data: Data, a: Array, b: Array) -> Case:
    return Case(label, {"a": a, "b": b}, {"dtype": data.dtype}, tolerance_of_sums(names.MatMul))


def _products(name: str, data: Data) -> Iterator[Case]:
    # With few terms, a product of bools has both True and False elements.
    case = _product("matrices", data, data.random(9, 5), data.random(5, 11))
    yield case
    if data.dtype is dtypes.int8 or (data.kind == "f" and data.dtype.itemsize == 2):
        wide = dtypes.int32 if data.kind == "i" else dtypes.float32
        yield replace(case, label=f"matrices, in {wide}", attrs={"dtype": wide})
    if data.kind == "f":
        yield _product("NaN and infinities", data, data.with_non_finite(data.random(9, 5)), data.ties(5, 11))


def _product_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _product("batches that broadcast", data, data.random(2, 1, 9, 5), data.random(3, 5, 11)).as_views()
    yield _product("a broadcast view", data, np.broadcast_to(data.random(5), (9, 5)), data.random(5, 11))
    for label, (rows, depth, columns) in {
        "several tiles": (131, 67, 133),
        "whole tiles": (128, 64, 128),
        "a row": (1, 300, 67),
        "a column": (67, 300, 1),
        "a long contraction": (2, 70_001, 3),
        "an outer product": (9, 1, 11),
        "an empty contraction": (3, 0, 4),
        "no rows": (0, 3, 4),
    }.items():
        yield _product(label, data, data.random(rows, depth), data.random(depth, columns))


ROWS = {names.MatMul: Row(ANY, _products, _product_shapes)}
