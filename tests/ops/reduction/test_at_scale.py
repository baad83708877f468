"""Sums stay accurate whatever their size."""

import functools

import numpy as np
import pytest

import tensorweft as tw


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
