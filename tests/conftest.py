"""One suite for every backend: a test that asks for `backend` runs once for each configuration below."""

import functools
import os
import zlib
from collections import defaultdict

import pytest
from helpers import IN_PAGE, missing

import tensorweft as tw
from tensorweft.engine import devices, fallback, registry

os.environ["TENSORWEFT_TUNING"] = "off"  # whatever tw.tune() has kept on this machine

CONFIGURATIONS = ["cpu", "webgpu", "webgpu-tiny"]

collect_ignore_glob = (
    ["test_native_driver.py", "test_packaging.py", "test_result_dtypes.py"] if IN_PAGE else ["test_browser_*.py"]
)


def pytest_addoption(parser):
    parser.addoption("--configurations", help="run only these, separated by commas")
    parser.addoption("--demand", action="append", default=[], help="fail if the adapter lacks this 'choice: option'")
    parser.addoption("--sample", type=int, help="run at most so many cases of each test in each configuration")


def pytest_collection_modifyitems(config, items):
    groups, kept, wanted = defaultdict(list), set(), config.getoption("configurations")
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        configuration = parameters.get("backend") or parameters.get("any_tuning")
        if not (wanted and configuration) or configuration in wanted.split(","):
            groups[item.path, item.originalname, configuration].append(item)
    for group in groups.values():
        group.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))  # spread over the cases, and alike on every run
        kept.update(group[: config.getoption("sample")])
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def new_driver(limits):
    if IN_PAGE:
        from tensorweft.kernels.webgpu.device.browser import BrowserDriver
        from tensorweft.kernels.webgpu.device.connection import Connection

        return BrowserDriver(Connection(), limits)
    from tensorweft.kernels.webgpu.device.native import NativeDriver

    return NativeDriver(limits)


def new_gpu(*, tiny=False, tuning=None):
    """A webgpu backend of its own. With `tiny`, wgpu rejects whatever exceeds the artificial limits."""
    from tensorweft.kernels.webgpu.backend import WebGpuBackend
    from tensorweft.kernels.webgpu.device.driver import Limits

    limits = Limits(buffer_size=2**28, binding_size=4096, bindings=6, workgroups=3) if tiny else None
    try:
        created = WebGpuBackend(new_driver(limits))
    except RuntimeError as error:
        missing(error)
    if tuning:
        created.gpu.tuning = tuning
    return created


@functools.cache
def shared_backend(configuration):
    from tensorweft.kernels.webgpu import tuning

    if configuration == "cpu":
        return devices.find_backend("cpu")
    table = {"webgpu-hardware-tuning": tuning.DISCRETE, "webgpu-tiny": tuning.SOFTWARE}.get(configuration)
    return new_gpu(tiny=configuration == "webgpu-tiny", tuning=table)


@pytest.fixture(autouse=True)
def undo_registrations():
    with registry.recording() as made:
        yield
    registry.undo(made)


@pytest.fixture
def use(monkeypatch):
    """Makes a backend the current one, and the one that its name finds. Fallbacks are errors."""

    def switch(chosen):
        monkeypatch.setitem(devices.LOADED, chosen.name, chosen)
        monkeypatch.setattr(devices, "_current", chosen)
        monkeypatch.setattr(fallback, "_policy", "raise")
        monkeypatch.setattr(fallback, "_warned", set())
        return chosen

    yield switch
    tw.set_default_dtype("float32")
    tw.set_narrowing(False)


@pytest.fixture(params=CONFIGURATIONS)
def backend(request, use):
    return use(shared_backend(request.param)).name


@pytest.fixture(params=[*CONFIGURATIONS, "webgpu-hardware-tuning"])
def any_tuning(request, use):
    """`backend`, and also the kernel variants that real GPUs get."""
    return use(shared_backend(request.param)).name


@pytest.fixture
def cpu(use):
    use(shared_backend("cpu"))


@pytest.fixture
def gpu(use):
    """The Device of the webgpu backend, with the adapter's real limits."""
    return use(shared_backend("webgpu")).gpu


@pytest.fixture
def fresh_gpu(use):
    """The same with empty caches and an empty pool."""
    return use(new_gpu()).gpu
