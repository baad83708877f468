"""What reductions and scans promise whatever the size: accuracy, and no new shaders."""

import functools

import numpy as np
import pytest
from conftest import new_gpu
from helpers import sample

import tensorweft as tw
from tensorweft.kernels.webgpu import tuning


@functools.lru_cache(maxsize=1)
def ten_million(kind):
    rng = np.random.default_rng(0)
    return np.full(10**7, 0.1, np.float32) if kind == "equal" else getattr(rng, kind)(10**7, np.float32)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
@pytest.mark.parametrize("kind", ["equal", "random", "standard_normal"])
def test_sums_of_ten_million_are_as_accurate_as_numpys(backend, kind):
    array = ten_million(kind)
    x = tw.array(array)
    for shape, axis in [((-1,), 0), ((-1, 4), 0), ((4, -1), 1), ((1000, 10, -1), (0, 2))]:
        for name in ("sum", "mean"):
            exact = getattr(array.reshape(shape), name)(axis, np.float64)
            numpys = abs(getattr(array.reshape(shape), name)(axis) - exact).max()
            error = abs(getattr(x.reshape(shape), name)(axis).numpy() - exact).max()
            assert error <= max(numpys, np.spacing(np.float32(abs(exact).max())))  # NumPy may be right by luck


@pytest.mark.parametrize("table", ["SOFTWARE", "DISCRETE"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, "float32") for name in ("sum", "prod", "max", "argmax", "any", "var", "cumsum", "cumprod")],
        *[(name, dtype) for name in ("sum", "mean", "min", "cumsum") for dtype in ("int8", "float16")],
    ],
)
def test_a_new_shape_compiles_nothing(use, table, name, dtype):
    use(new_gpu(tuning=getattr(tuning, table)))
    for axis, shapes in [(0, [50, 5000, 70_001]), (1, [(3, 50), (2, 5001), (300, 2)]), (0, [(5000, 3), (2, 50)])]:
        first, *others = (tw.array(sample(shape, dtype)) for shape in shapes)
        getattr(tw, name)(first, axis)
        with tw.profile() as profile:
            for x in others:
                getattr(tw, name)(x, axis)
        assert profile.compiles == 0, shapes
