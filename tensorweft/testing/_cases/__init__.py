"""The cases for every built-in kernel. Each family has a module here, whose `ROWS` has a row for each kernel."""

from collections.abc import Iterator
from importlib import import_module

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.testing._case import Case, Row
from tensorweft.testing._data import Data

_MODULES = [import_module(f"{__name__}.{family}") for family in sorted(set(names.FAMILIES.values()))]
ROWS: dict[str, Row] = dict(sorted(row for module in _MODULES for row in module.ROWS.items()))

_ONE_OF_EACH_SIZE = (dtypes.bool_, dtypes.int16, dtypes.int64, dtypes.complex64)
_REPRESENTATIVE_ELEMENTWISE = (names.Add, names.Cast, names.Where)


def usual_dtype(name: str) -> DType:
    """The dtype in which a kernel matters most."""
    taken = ROWS[name].dtypes
    return next((each for each in (dtypes.float32, dtypes.int32, dtypes.complex64) if each in taken), taken[0])


def is_elementwise(name: str) -> bool:
    return names.FAMILIES[name] == "elementwise" or name == names.Relu


def needs_many_shapes(name: str) -> bool:
    """A backend's elementwise kernels mostly share one loop, so a few of them stand for all."""
    return not is_elementwise(name) or name in _REPRESENTATIVE_ELEMENTWISE


def value_cases(name: str, dtype: DType) -> Iterator[Case]:
    return ROWS[name].values(name, Data(dtype))


def all_cases(name: str, dtype: DType) -> Iterator[Case]:
    yield from value_cases(name, dtype)
    shapes = ROWS[name].shapes
    if shapes and (dtype is usual_dtype(name) or (dtype in _ONE_OF_EACH_SIZE and needs_many_shapes(name))):
        yield from shapes(name, Data(dtype))
