"""The conformance kit, as pytest sees it: ``pytest --pyargs tensorweft.testing --backend NAME``."""

import pytest

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType
from tensorweft.testing import _storage
from tensorweft.testing._cases import ROWS, all_cases
from tensorweft.testing._conformance import run_cases

each_dtype = pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)


def test_requirements(tested: Backend) -> None:
    _storage.check_requirements(tested)


@each_dtype
def test_round_trips(tested: Backend, dtype: DType) -> None:
    _storage.check_round_trips(tested, dtype)


@each_dtype
def test_writes(tested: Backend, dtype: DType) -> None:
    _storage.check_writes(tested, dtype)


@pytest.mark.parametrize(("kernel", "dtype"), [(name, each) for name in ROWS for each in ROWS[name].dtypes], ids=str)
def test_kernel(tested: Backend, kernel: str, dtype: DType) -> None:
    count, failures = run_cases(kernel, all_cases(kernel, dtype), tested)
    if failures:
        pytest.fail("\n\n".join([f"{len(failures)} of {count} cases failed", *failures]), pytrace=False)
    if not count:
        pytest.skip(f"the cases need another dtype, which {tested.name} lacks")
