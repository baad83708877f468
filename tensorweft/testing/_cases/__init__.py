"""The cases for every built-in kernel."""

from collections.abc import Iterator

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.testing._case import Case, Row
from tensorweft.testing._cases import assertions, elementwise, layers, linalg, moves, reductions, segments
from tensorweft.testing._data import Data

_FAMILIES = assertions, elementwise, layers, linalg, moves, reductions, segments
ROWS: dict[str, Row] = dict(sorted(row for family in _FAMILIES for row in family.ROWS.items()))

_ONE_OF_EACH_SIZE = (dtypes.bool_, dtypes.int16, dtypes.int64, dtypes.complex64)
_STAND_FOR_ELEMENTWISE = (names.Add, names.Cast, names.Where)


def usual_dtype(name: str) -> DType:
    """The dtype in which a kernel matters most."""
    taken = ROWS[name].dtypes
    return next((each for each in (dtypes.float32, dtypes.int32, dtypes.complex64) if each in taken), taken[0])


def has_own_walk(name: str) -> bool:
    """Whether to try many shapes of a kernel. A backend mostly walks its elementwise kernels in one way."""
    return name not in elementwise.ROWS or name in _STAND_FOR_ELEMENTWISE


def value_cases(name: str, dtype: DType) -> Iterator[Case]:
    return ROWS[name].values(name, Data(dtype))


def all_cases(name: str, dtype: DType) -> Iterator[Case]:
    yield from value_cases(name, dtype)
    shapes = ROWS[name].shapes
    if shapes and (dtype is usual_dtype(name) or (dtype in _ONE_OF_EACH_SIZE and has_own_walk(name))):
        yield from shapes(name, Data(dtype))
