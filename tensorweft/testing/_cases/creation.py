from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.backends.devices import find_backend
from tensorweft.testing._case import ANY, Case, Row, Tolerance, of_kinds
from tensorweft.testing._cases._shared import BROADCASTS, unary_row
from tensorweft.testing._data import Data


def _transfers(name: str, data: Data) -> Iterator[Case]:
    yield Case("to the cpu", {"x": data.edges()}, {"target": find_backend("cpu")})


def _ranges(name: str, data: Data) -> Iterator[Case]:
    ranges: list[tuple[float, float, int]] = [(3, 2, 50), (100, -3, 30), (5, 1, 0), (7, 1, 1)]
    if data.kind in "iu":
        info = np.iinfo(data.dtype._stored)
        ranges += [(info.min, (info.max - info.min) // 9, 10), (info.max, -1, min(info.max, 70_001))]
    else:
        ranges += [(-1.5, 0.1, 40), (0.25, 0.3, 70_001)]
    tolerance = Tolerance(4, lambda result, start, **_: np.abs(result) + abs(start), signed_zeros=False)
    for start, step, size in ranges:
        yield Case(f"{size} numbers", {}, {"start": start, "step": step, "size": size, "dtype": data.dtype}, tolerance)


ROWS = {
    names.Arange: Row(of_kinds("iufc"), _ranges),
    names.Fill: unary_row(BROADCASTS),
    names.Transfer: Row(ANY, _transfers, reference=lambda x, target: x),
}
