"""The example op as a visitor gets it, and an author's mistake where Python cannot wait for the compiler."""

import pytest

from tests.pages.conftest import AS_HARDWARE, WITHOUT_JSPI
from tools import ROOT
from tools.web import packages

USE = """
import sys
import numpy as np
import tensorweft as tw
from tensorweft.plugin import ENGINE

await tw.ready()
tw.set_fallback("raise")
a, b = np.random.default_rng(0).standard_normal((2, 40, 9), np.float32)
x, y = tw.array(a), tw.array(b)
print("tensorweft_distances" in sys.modules)
with tw.profile() as profile:
    distances = ENGINE.run_kernel("PairwiseDistances", {"a": x, "b": y}, {})
differences = np.float64(a)[:, None] - b
lengths = np.linalg.norm(differences, axis=-1)
print(distances.device, profile.dispatches, np.allclose(await distances.read(), lengths, rtol=1e-6, atol=0))

from tensorweft_distances import pairwise_distances

gradient = tw.grad(lambda x: pairwise_distances(x, y).sum())(x)
print(np.allclose(await gradient.read(), (differences / lengths[..., None]).sum(1), atol=1e-4))
"""

MISTAKE = """
from tensorweft.plugin import register_kernel, wgsl_kernel

register_kernel("Faulty", "webgpu")(wgsl_kernel("x + misspelt"))
earlier = tw.arange(3) * 2
for _ in range(2):
    try:
        await ENGINE.run_kernel("Faulty", {"x": x}, {}).read()
    except ValueError as error:
        print("did not compile" in str(error), "    x + misspelt\\n        ^" in str(error))
print(await (earlier + 1).read())
"""


@pytest.fixture(scope="module")
def run(boot, site, wheel):
    plugin = packages.build_wheel(wheel.parent, ROOT / "examples" / "plugins" / "tensorweft-distances")
    run = boot(AS_HARDWARE + WITHOUT_JSPI)
    run("import tensorweft as tw; await tw.ready(); tw.ones(1)")
    run(f"import micropip; await micropip.install('{site}{plugin.name}')")
    return run


def test_the_example_op_is_installed_found_and_run(run):
    assert run(USE).splitlines() == ["False", "webgpu 1 True", "True"]
    assert run(MISTAKE).splitlines() == ["True True", "True True", "[1 3 5]"]


def test_selftest_without_jspi(run):
    assert "all agree with the CPU" in run("tw.testing.selftest(kernels=['Exp', 'Sum', 'MatMul'])")
