from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import ANY, Case, Row, of_kinds
from tensorweft.testing._cases._shared import BROADCASTS, Calls, unary_row
from tensorweft.testing._data import Data

_RESHAPES: Calls = [
    ("other axes", (3, 4, 10), {"shape": (6, 1, 20)}),
    ("to 0-d", (1, 1), {"shape": ()}),
    ("from 0-d", (), {"shape": (1, 1)}),
    ("empty", (0, 3), {"shape": (2, 0, 5)}),
]
_TRANSPOSES: Calls = [
    ("3 axes", (3, 5, 7), {"axes": (2, 0, 1)}),
    ("several tiles", (131, 259), {"axes": (1, 0)}),
    ("6 axes", (2, 3, 2, 3, 2, 3), {"axes": (5, 3, 1, 0, 2, 4)}),
    ("0-d", (), {"axes": ()}),
    ("empty", (0, 3), {"axes": (1, 0)}),
]
_IDENTITIES: Calls = [("a matrix", (5, 7), {}), ("0-d", (), {}), ("empty", (0, 3), {})]


def _bitcasts(name: str, data: Data) -> Iterator[Case]:
    for target in of_kinds("iufc"):
        if target is not data.dtype:
            # Bytes that are valid numbers on both sides: a GPU may change the bits of a NaN or a subnormal.
            raw = data.rng.integers(0x0C, 0x3C, (3, 32), np.uint8) | data.rng.integers(0, 2, (3, 32), np.uint8) << 7
            x = data.random(3, 32) if data.kind == "b" else raw.view(data.dtype._stored)
            if data.kind != "b" or target.kind in "iu":
                yield Case(f"to {target}", {"x": x}, {"dtype": target})


def _bitcast_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from Case("to bytes", {"x": data.random(3, 8)}, {"dtype": dtypes.uint8}).as_views()
    yield from Case("to words", {"x": data.random(3, 8)}, {"dtype": dtypes.uint32}).as_views()
    yield Case("empty", {"x": data.random(0, 8)}, {"dtype": dtypes.uint32})
    if data.dtype.itemsize == 4:
        yield Case("0-d", {"x": data.random()}, {"dtype": dtypes.uint32})


def _join(name: str, data: Data) -> Iterator[Case]:
    yield Case("a middle axis", {"xs": [data.picks(3, length, 5) for length in (2, 1, 0, 4)]}, {"axis": 1})


def _joins(name: str, data: Data) -> Iterator[Case]:
    yield from next(_join(name, data)).as_views()
    yield Case("one tensor", {"xs": [data.random(3, 5)]}, {"axis": 0})
    yield Case("many tensors", {"xs": [data.random(length) for length in range(40)]}, {"axis": 0})
    yield Case("long", {"xs": [data.random(3, 20_001), data.random(3, 2)]}, {"axis": 1})
    yield Case("empty", {"xs": [data.random(0, 2), data.random(0, 3)]}, {"axis": 1})
    yield Case("a broadcast view", {"xs": [np.broadcast_to(data.random(5), (3, 5)), data.random(3, 5)]}, {"axis": 0})


ROWS = {
    names.Bitcast: Row(ANY, _bitcasts, _bitcast_shapes),
    names.BroadcastTo: unary_row(BROADCASTS),
    names.Concatenate: Row(ANY, _join, _joins),
    names.Reshape: unary_row(_RESHAPES),
    names.StopGradient: unary_row(_IDENTITIES, lambda x: x),
    names.Transpose: unary_row(_TRANSPOSES),
}
