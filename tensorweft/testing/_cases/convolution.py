from collections.abc import Iterator
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import Case, Row, of_kinds
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data


def _convolution(label: str, x: Array, weight: Array, **given: Any) -> Case:
    ones = (1,) * (x.ndim - 2)
    attrs = {"stride": ones, "padding": ((0, 0),) * len(ones), "dilation": ones, "spread": ones, "groups": 1} | given
    return Case(label, {"x": x, "weight": weight}, attrs, tolerance_of_sums(names.Conv))


def _convolutions(name: str, data: Data) -> Iterator[Case]:
    geometry = {"stride": (2, 1), "padding": ((1, 2), (-1, 3)), "dilation": (1, 2), "spread": (1, 3), "groups": 2}
    yield _convolution("every attr", data.random(2, 6, 7, 5), data.random(4, 3, 3, 2), **geometry)
    if data.kind == "f":
        yield _convolution(
            "NaN and infinities", data.with_non_finite(data.random(9, 9))[None, None], data.ties(2, 1, 1, 3)
        )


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


ROWS = {names.Conv: Row((*of_kinds("f"), dtypes.int32, dtypes.int64), _convolutions, _convolution_shapes)}
