"""``python -m tensorweft``, and the conformance kit's command, as a user runs them: from the wheel, anywhere."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

import tensorweft as tw
from tensorweft.kernel_names import SIGNATURES
from tests.support.helpers import IN_PAGE

pytestmark = pytest.mark.skipif(IN_PAGE, reason="Pyodide starts no processes")

PLUGINS = {
    "rough": """
import numpy as np
from tensorweft.plugin import Backend, register_backend, register_kernel

class Rough(Backend):
    upload = download = staticmethod(np.array)
    describe = staticmethod(lambda data: (data.shape, data.dtype))

def create():
    print("rough starts")
    register_kernel("Negative", "rough")(lambda x: 0 - x)
    return Rough("rough", "a test")

register_backend("rough", create)
register_kernel("Cube", "cpu")(lambda x: x**3)
register_kernel("Exp", "cpu", override=True)(lambda x: np.exp(x) * 1.001)
""",
    "broken": "raise OSError('libmissing.so is missing')",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the wheel and the plugins are installed."""
    from tools.web import packages

    folder = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(packages.build_wheel(tmp_path_factory.mktemp("wheel"))) as wheel:
        wheel.extractall(folder)
    for name, source in PLUGINS.items():
        (folder / f"{name}.py").write_text(source)
        (info := folder / f"tw_{name}-1.5.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: tw-{name}\nVersion: 1.5\n")
        (info / "entry_points.txt").write_text(f"[tensorweft.plugins]\n{name} = {name}\n")
    return folder


@pytest.fixture
def run(site, tmp_path):
    """Runs a module in `tmp_path`. Gives the exit status and all that it printed."""

    def run(*arguments, stdout=subprocess.PIPE, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TENSORWEFT", "PYTEST"))}
        environment = inherited | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""} | variables
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 300}
        done = subprocess.run([sys.executable, "-m", *arguments], stdout=stdout, stderr=subprocess.PIPE, **options)
        assert "Traceback" not in done.stderr
        return done.returncode, (done.stdout or "") + done.stderr

    return run


def test_the_installation(gpu, run):
    status, output = run("tensorweft")
    assert status == 0
    assert output.startswith(f"tensorweft {tw.__version__}, plugin API 1\n")
    assert f"{gpu.driver.description} (webgpu uses this one)" in output
    assert f"max-buffer-size: {gpu.driver.limits.buffer_size:,}" in output
    assert re.search(r"^  rough +tw-rough$", output, re.MULTILINE)
    assert re.search(r"tw-broken +1.5 +broken: OSError: libmissing.so is missing", output)
    assert "rough starts" not in output


def test_without_wgpu_or_discovery(run, tmp_path):
    (tmp_path / "wgpu.py").write_text("raise ImportError('no wgpu here')")
    status, output = run("tensorweft", TENSORWEFT_PLUGINS="0")
    assert (status, "rough" in output) == (0, False)
    assert "none, since wgpu did not load (no wgpu here)" in output
    assert "discovery is off" in output
    status, output = run("tensorweft", "check", TENSORWEFT_PLUGINS="0")
    assert status == 2
    assert output.startswith("python -m tensorweft check: the webgpu backend needs the wgpu package")


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_without_an_adapter(run):
    hidden = {"VK_ICD_FILENAMES": "none.json", "VK_DRIVER_FILES": "none.json"}
    status, output = run("tensorweft", **hidden)
    assert (status, "none that webgpu can use" in output) == (0, True)
    for command in ("check", "bench", "tune"):
        status, output = run("tensorweft", command, **hidden)
        assert (status, "Install your GPU's driver" in output) == (2, True)
        assert output.count(f"python -m tensorweft {command}: ") == 1


@pytest.mark.slow
def test_bench(gpu, run):
    status, output = run("tensorweft", "bench", TENSORWEFT_PLUGINS="0", TENSORWEFT_TUNING="off")
    assert (status, f"with default kernels, on {gpu.driver.description}" in output) == (0, True), output
    assert re.search(r"^matmul 1024( +[\d,.]+){3} +\d+%$", output, re.MULTILINE)


def test_the_table_of_kernels(run):
    status, output = run("tensorweft", "kernels")
    rows = {name: cells for name, *cells in (re.split(r"  +", line) for line in output.splitlines())}
    assert status == 0
    assert rows.keys() > SIGNATURES.keys()
    assert rows["kernel"] == ["cpu", "webgpu", "meta", "rough"]
    assert rows["Exp"] == ["tw-rough (replaces tensorweft)", "tensorweft", "tensorweft", "falls back"]
    assert rows["Negative"][-1] == "tw-rough"
    assert rows["Cube"] == ["tw-rough", "falls back", "-", "falls back"]
    assert rows["StopGradient"] == ["decomposed"] * 4
    assert "The plugin tw-broken did not load" in output


@pytest.mark.parametrize(
    ("arguments", "expected", "text"),
    [
        (["cpu", "Log"], 0, "all agree with the CPU"),
        (["cpu", "Exp", "Log"], 1, "Exp on cpu (the kernel of tw-rough)"),
        (["tpu"], 2, "there is no backend named 'tpu'"),
    ],
)
def test_check(run, arguments, expected, text):
    status, output = run("tensorweft", "check", "--backend", *arguments)
    assert (status, text in output) == (expected, True), output


def test_a_closed_pipe(run):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        assert run("tensorweft", "kernels", stdout=closed, TENSORWEFT_PLUGINS="0") == (141, "")


KIT = ("pytest", "--pyargs", "tensorweft.testing")
OWN_OPTION = "def pytest_addoption(parser): parser.addoption('--backend', choices=['theirs'])"


def test_the_kit_on_the_current_backend(run):
    status, output = run(*KIT, "-k", "Sqrt-float32 or Sqrt-bfloat16 or requirements", TENSORWEFT_BACKEND="cpu")
    assert (status, "2 passed" in output, "backend: cpu (NumPy)" in output) == (0, True, True), output


def test_the_kit_on_a_plugins_backend_beside_another_option_of_that_name(run, tmp_path):
    (tmp_path / "conftest.py").write_text(OWN_OPTION)
    status, output = run(*KIT, "--backend", "rough", "-k", "Negative-float32")
    assert status == 1
    assert "test_kernel[Negative-float32]" in output
    assert "Negative on rough (the kernel of tw-rough), edge values" in output
    assert "x=0.0, got 0.0, expected -0.0" in output


def test_the_kit_on_an_unknown_backend(run):
    status, output = run(*KIT, "--backend=tpu")
    assert (status, output.count("there is no backend named 'tpu'")) == (4, 1), output


def test_other_projects_are_not_disturbed(run, tmp_path):
    (tmp_path / "conftest.py").write_text(OWN_OPTION)
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_it(pytestconfig):\n"
        "    assert pytestconfig.getoption('backend') == 'theirs'\n"
        "    assert '_tensorweft_pytest' in sys.modules and 'tensorweft' not in sys.modules\n"
    )
    status, output = run("pytest", "--backend", "theirs")
    assert status == 0, output
