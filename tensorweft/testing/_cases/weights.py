from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Array, Data, widened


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


ROWS = {names.Linear: Row(of_kinds("f"), _linears, _linear_shapes, _linear)}
