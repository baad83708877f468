"""One suite for every backend: a test that asks for `backend` runs on cpu and on webgpu, and `gpu` gives webgpu alone.

Whatever the adapter, webgpu runs the kernels of the discrete class. The mark `also_on` adds other configurations.
"""

import functools
import os
import zlib
from collections import defaultdict

import pytest

import tensorweft as tw
from tensorweft.engine import registry
from tensorweft.engine.backends import devices, fallback
from tests.support.helpers import IN_PAGE, missing

os.environ["TENSORWEFT_TUNING"] = "off"  # whatever tw.tune() has kept on this machine
os.environ["TENSORWEFT_ADAPTER_CLASS"] = "discrete"

CONFIGURATIONS = ["cpu", "webgpu", "webgpu-tile-based", "webgpu-software", "webgpu-tiny"]

# A page runs every test file but these, which need processes, wgpu or packages that Pyodide lacks.
NATIVE_ONLY = [
    "ecosystem/test_array_api_clients.py",
    "ecosystem/test_dask.py",
    "ecosystem/test_data_libraries.py",
    "ecosystem/test_dlpack.py",
    "ecosystem/test_random_edits.py",
    "models",
    "ops/every_op/test_result_dtypes.py",
    "pages",
    "project/test_packaging.py",
    "tools",
    "webgpu/test_adapters.py",
    "webgpu/test_dry_gpu.py",
    "webgpu/test_native_driver.py",
]
PAGE_ONLY = ["webgpu/test_browser_driver.py", "webgpu/test_browser_pixels.py"]
collect_ignore = NATIVE_ONLY if IN_PAGE else PAGE_ONLY


def pytest_addoption(parser):
    parser.addoption("--configurations", help="run only these, separated by commas; 'none' is tests with no backend")
    parser.addoption("--everywhere", action="store_true", help="run each test of `backend` in every configuration")
    parser.addoption("--demand", action="append", default=[], help="fail if the adapter lacks this 'choice: option'")
    parser.addoption("--sample", type=int, help="run at most so many cases of each test in each configuration")


def pytest_generate_tests(metafunc):
    """A test that parametrizes the fixture itself gets just what it names."""
    marks = metafunc.definition.iter_markers
    fixture = next((name for name in ("backend", "gpu") if name in metafunc.fixturenames), None)
    added = {configuration for mark in marks("also_on") for configuration in mark.args}
    assert added <= set(CONFIGURATIONS)
    if not fixture or any(fixture in mark.args[0] for mark in marks("parametrize")):
        return
    if fixture == "backend":
        added.update(CONFIGURATIONS if metafunc.config.getoption("everywhere") else ["cpu"])
    if added:
        metafunc.parametrize(fixture, sorted({"webgpu", *added}, key=CONFIGURATIONS.index), indirect=True)


def configuration_of(item):
    """None for a test that has no backend."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if chosen := parameters.get("backend") or parameters.get("gpu"):
        return chosen
    if "cpu" in item.fixturenames and not {"gpu", "fresh_gpu"} & set(item.fixturenames):
        return "cpu"
    return "webgpu" if "use" in item.fixturenames or item.path.name.startswith("test_browser_") else None


def pytest_collection_modifyitems(config, items):
    groups, kept, wanted = defaultdict(list), set(), config.getoption("configurations")
    for item in items:
        configuration = configuration_of(item)
        if not wanted or (configuration or "none") in wanted.split(","):
            groups[item.path, item.originalname, configuration].append(item)
    for group in groups.values():
        group.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))  # spread over the cases, and alike on every run
        kept.update(group[: config.getoption("sample")])
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def new_driver(limits):
    if IN_PAGE:
        from tensorweft.kernels.webgpu.device.browser.connection import Connection
        from tensorweft.kernels.webgpu.device.browser.driver import BrowserDriver

        return BrowserDriver(Connection(), limits)
    from tensorweft.kernels.webgpu.device.native.driver import NativeDriver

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
    from tensorweft.kernels.webgpu.tuning import defaults as tuning

    if configuration == "cpu":
        return devices.find_backend("cpu")
    if configuration == "webgpu-tiny":
        return new_gpu(tiny=True, tuning=tuning.DISCRETE)  # with no subgroups, as in Firefox and Safari
    created = new_gpu()
    if adapter_class := configuration.partition("-")[2]:
        created.gpu.tuning = tuning.default_tuning(created.gpu.driver, adapter_class)
    return created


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


@pytest.fixture
def backend(request, use):
    return use(shared_backend(request.param)).name


@pytest.fixture
def cpu(use):
    use(shared_backend("cpu"))


@pytest.fixture
def gpu(request, use):
    """The Device of the webgpu backend."""
    return use(shared_backend(getattr(request, "param", "webgpu"))).gpu


@pytest.fixture
def fresh_gpu(use):
    """The same with empty caches and an empty pool."""
    return use(new_gpu()).gpu
