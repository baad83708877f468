from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.testing._case import Case, Row
from tensorweft.testing._data import Data


def _random_bits(name: str, data: Data) -> Iterator[Case]:
    for shape in ((3, 5), (), (0, 2), (70_001,)):
        yield Case(f"shape {shape}", {"key": data.random(2)}, {"shape": shape})
    yield from Case("the largest key", {"key": data.edges()[-2:]}, {"shape": (9,)}).as_views()


def _normals(name: str, data: Data) -> Iterator[Case]:
    yield Case("edge and random bits", {"bits": np.concatenate([data.edges(), data.spread(1031), data.random(1031)])})
    yield from Case("a matrix", {"bits": data.random(5, 7)}).as_views()
    yield Case("0-d", {"bits": data.random()})
    yield Case("empty", {"bits": data.random(0, 3)})


ROWS = {
    names.NormalFromBits: Row((dtypes.uint32,), _normals),
    names.RandomBits: Row((dtypes.uint32,), _random_bits),
}
