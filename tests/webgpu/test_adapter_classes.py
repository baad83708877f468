"""Which class of kernels an adapter gets, and TENSORWEFT_ADAPTER_CLASS, which gives it another."""

import re

import pytest

from tensorweft.kernels.webgpu.tuning import choices, defaults
from tests.conftest import new_gpu
from tests.support.helpers import ROOT, run_python

SETTING = "TENSORWEFT_ADAPTER_CLASS"
DEMO = ROOT / "examples" / "digits.py"


@pytest.mark.parametrize("name", defaults.CLASSES)
def test_the_demo_trains(gpu, name):
    code = f"""
        import runpy
        from tensorweft.engine.backends.devices import find_backend
        runpy.run_path({str(DEMO)!r}, run_name="__main__")
        print(find_backend(None).gpu.tuning)
    """
    output = run_python(code, TENSORWEFT_TUNING="off", **{SETTING: name})
    assert f"Backend: webgpu\nAdapter: {gpu.driver.description}" in output
    assert "CPU fallbacks: 0" in output
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 95
    assert output.endswith(str(defaults.default_tuning(gpu.driver, name)))


@pytest.mark.parametrize(
    ("is_software", "vendor", "asked", "table"),
    [
        (False, "nvidia ampere", "", defaults.DISCRETE),
        (False, "", "", defaults.DISCRETE),
        (False, "apple metal-3", "", defaults.TILE_BASED),
        (False, "qualcomm", "", defaults.TILE_BASED),
        (True, "mesa", "", defaults.SOFTWARE),
        (True, "mesa", "discrete", defaults.DISCRETE),
        (False, "nvidia", " Tile_Based ", defaults.TILE_BASED),
        (False, "apple", "software", defaults.SOFTWARE),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else None,
)
def test_the_class_is_the_adapters_own_unless_one_is_asked_for(
    fresh_gpu, monkeypatch, is_software, vendor, asked, table
):
    driver = fresh_gpu.driver
    driver.is_software, driver.vendor, driver.extensions, driver.has_int64 = is_software, vendor, {}, False
    driver.has_packed_dot = False
    monkeypatch.setenv(SETTING, asked)
    driver.float16 = table.float16
    assert defaults.default_tuning(driver) == table._replace(workgroup_bytes=driver.limits.workgroup_bytes)
    driver.extensions, driver.narrowest_subgroup = {"subgroups": ""}, 4
    assert defaults.default_tuning(driver).subgroups == (table is not defaults.SOFTWARE)


@pytest.mark.parametrize(
    "start",
    [
        "tw.set_backend('webgpu')",
        "tw.zeros(1, device='webgpu')",
        "os.environ['TENSORWEFT_BACKEND'] = 'webgpu'; tw.zeros(1)",
        "adapters.is_software = lambda _: False; tw.zeros(1)",
    ],
    ids=["set_backend", "device", "environment", "by default"],
)
def test_an_unknown_class_is_an_error(gpu, start):
    code = f"""
        import os, tensorweft as tw
        from tensorweft.kernels.webgpu.device.native import adapters
        try:
            {start}
        except ValueError as error:
            print(error)
    """
    message = run_python(code, **{SETTING: "integrated"})
    assert f"{SETTING} must be one of discrete, tile-based, software, but is 'integrated'. Unset it" in message


@pytest.mark.parametrize("tuned", defaults.CLASSES)
def test_a_tuning_table_serves_the_class_that_was_tuned(fresh_gpu, monkeypatch, tuned):
    driver = fresh_gpu.driver
    monkeypatch.delenv("TENSORWEFT_TUNING")
    monkeypatch.setenv(SETTING, tuned)
    table = choices.as_table(driver, {"sort": "chunks of 32"})
    monkeypatch.setattr(type(driver), "load_tuning", lambda self: table)
    for name in defaults.CLASSES:
        monkeypatch.setenv(SETTING, name)
        changes = {"sort_chunk": 32} if name == tuned else {}
        assert new_gpu().gpu.tuning == defaults.default_tuning(driver, name)._replace(**changes)
