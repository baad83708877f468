"""Adapts the conformance kit to the backend that ``--backend`` names. `_tensorweft_pytest` adds that option."""

from pathlib import Path

import pytest

from tensorweft.engine.backends.protocol import Backend
from tensorweft.testing._conformance import backend_under_test


def _chosen(config: pytest.Config) -> Backend:
    try:
        return backend_under_test(config.getoption("tensorweft_backend", None))
    except Exception as error:
        raise pytest.UsageError(f"the backend to test did not start: {error}") from None


@pytest.fixture
def tested(pytestconfig: pytest.Config) -> Backend:
    return _chosen(pytestconfig)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the dtypes that the backend does not declare."""
    backend, folder = _chosen(config), Path(__file__).parent.resolve()

    def applies(item: pytest.Item) -> bool:
        call = getattr(item, "callspec", None)
        return not call or item.path.parent.resolve() != folder or call.params["dtype"] in backend.dtypes

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_report_collectionfinish(config: pytest.Config) -> list[str]:
    try:
        backend = _chosen(config)
    except pytest.UsageError:  # it has been reported
        return []
    return [f"backend: {backend.name} ({backend.device.description})"]
