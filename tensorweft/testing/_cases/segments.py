"""Cases for the kernels under sparse and ragged tensors."""

from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.testing._case import EITHER_ZERO, Case, Row, of_kinds
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data

_K = 23


def _cases(label: str, name: str, data: Data, lengths: Array | list[int], width: int, size: int) -> Iterator[Case]:
    """Cases with segments of these lengths. The kernel must skip those from `size` on."""
    segments = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    count, tolerance = len(segments), tolerance_of_sums(name)
    if name == names.SparseMatMul:
        columns = np.where(segments < size, data.rng.integers(0, _K, count), _K).astype(np.int32)
        inputs = {"values": data.random(count), "rows": segments, "columns": columns, "b": data.random(_K, width)}
        yield Case(label, inputs, {"size": size}, tolerance)
        return
    x = data.random(count, width)
    for combiner in (names.Add, names.Maximum, names.Minimum)[: 1 if data.kind == "c" else 3]:
        inputs = {"x": data.with_non_finite(x) if label == "NaN and infinities" else x, "segments": segments}
        attrs = {"size": size, "combiner": combiner}
        yield Case(f"{label}, {combiner}", inputs, attrs, tolerance if combiner == names.Add else EITHER_ZERO)


def _values(name: str, data: Data) -> Iterator[Case]:
    yield from _cases("empty and skipped segments", name, data, [0, 3, 0, 0, 1, 5, 0, 2, 4], 3, 7)
    if name == names.SegmentReduce and data.kind == "f":
        yield from _cases("NaN and infinities", name, data, [1, 1, 2, 2], 5, 4)


def _shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_values(name, data)).as_views()
    yield from _cases("long", name, data, data.rng.integers(0, 9, 3000), 1, 2990)
    yield from _cases("one segment holds most", name, data, [2, 70_001, 0, 1], 1, 4)
    yield from _cases("no entries", name, data, [0, 0], 3, 2)
    yield from _cases("no segments", name, data, [2], 3, 0)
    yield from _cases("no columns", name, data, [2, 1], 0, 2)
    for width in (4, 7, 64):
        yield from _cases(f"{width} columns", name, data, data.rng.integers(0, 40, 30), width, 29)


ROWS = dict.fromkeys((names.SegmentReduce, names.SparseMatMul), Row(of_kinds("iufc", halves=False), _values, _shapes))
