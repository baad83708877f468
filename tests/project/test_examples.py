"""The NumPy programs in examples/, with either import line."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import ROOT, check

OURS = "\nimport tensorweft as np\n"


def load(name, library):
    text = (ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8")
    assert text.count("tensorweft") == text.count(OURS) == 1
    namespace = {"__name__": name}
    exec(text.replace(OURS, f"\nimport {library} as np\n"), namespace)
    return namespace["simulate"]


@pytest.mark.parametrize("name", ["nbody", "heat", "spectral"])
def test_agrees_with_numpy_and_never_leaves_the_gpu(gpu, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "start_read", lambda *_: pytest.fail("the program read from the GPU"))
        results = load(name, "tensorweft")()
    for got, want in zip(results, load(name, "numpy")(), strict=True):
        assert got.device == "webgpu"
        check(got, want.astype(np.float32), atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("name", ["nbody", "heat", "spectral"])
def test_agrees_with_numpy_on_cpu(cpu, name):
    for got, want in zip(load(name, "tensorweft")(), load(name, "numpy")(), strict=True):
        tw.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())
