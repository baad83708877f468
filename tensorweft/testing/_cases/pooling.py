from collections.abc import Iterator
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import EITHER_ZERO, Case, Row, of_kinds
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data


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
        yield from _pooling(name, "NaN and infinities", data.with_non_finite(data.random(9, 9)), (2,))


def _pooling_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_pooling(name, "two images", data.random(2, 3, 7, 5), (3, 2))).as_views()
    yield from _pooling(name, "three axes", data.random(2, 2, 3, 4, 5, 6), (2, 3, 2), stride=(1, 2, 3))
    yield from _pooling(name, "a long window", data.random(1, 1030), (1025,), stride=(2,))
    yield from _pooling(name, "no images", data.random(0, 2, 4), (2,))


ROWS = {
    names.AvgPool: Row(of_kinds("f"), _poolings, _pooling_shapes),
    names.MaxPool: Row(of_kinds("iuf"), _poolings, _pooling_shapes),
}
