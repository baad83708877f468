from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import ANY, EXACT, Case, Row
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data


def _counts(name: str, data: Data) -> Iterator[Case]:
    def case(label: str, x: Array, weights: Array | None = None, size: int = 9, binary: bool = False) -> Case:
        tolerance = EXACT if weights is None else tolerance_of_sums(name)
        return Case(label, {"x": x, "weights": weights}, {"size": size, "binary_output": binary}, tolerance)

    rows = data.rng.integers(-2, 12, (3, 40), np.int32)
    yield case("weighted rows", rows, data.random(3, 40))
    if data.kind in "iu":
        yield case("stray values", data.edges())
    if data.dtype is dtypes.int32:
        yield from case("rows", rows).as_views()
        yield case("binary", rows, binary=True)
        yield case("long", data.rng.integers(0, 300, 70_001, np.int32), size=300)
        yield case("empty", rows[:, :0])
        yield case("no bins", rows, size=0)


ROWS = {names.DenseBincount: Row(ANY, _counts)}
