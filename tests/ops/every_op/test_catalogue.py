"""What must hold for every function. `make test-exhaustive` runs it in every dtype, not just one of each kind."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.catalogue import BINARY, CALLS, function, operands, results
from tests.support.helpers import ALL_GPU_DTYPES, EPSILON, EXHAUSTIVE, rounded, widened

DTYPES = ALL_GPU_DTYPES if EXHAUSTIVE else ["int16", "float32"]
SIZE_FROM_DATA = {"argwhere", "bincount", "bincount with weights", "flatnonzero", "nonzero", "unique"}
FOR_INTEGERS = """bincount bitwise_and bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
    bitwise_xor gcd lcm left_shift right_shift unravel_index"""
FOR_REALS = """arctan2 cbrt ceil copysign deg2rad digitize floor floor_divide fmod heaviside histogram hypot interp
    isneginf isposinf ldexp logaddexp logaddexp2 mod nextafter percentile quantile rad2deg signbit trunc"""
REFUSED = {
    "b": {"cross", "gcd", "gradient", "lcm", "negative", "positive", "ptp", "sign", "subtract", "unravel_index"},
    "f": set(FOR_INTEGERS.split()),
    "c": {*FOR_INTEGERS.split(), *FOR_REALS.split(), "bincount with weights"},
}
"""By kind of dtype, the functions that raise on every backend."""


def run(name, arrays, device=None):
    return results(CALLS[name](function(tw, name), *(tw.array(array, device=device) for array in arrays)))


def arguments(name, dtype, side):
    arrays = operands([dtype] * (2 if name in BINARY else 1), side)
    if name == "cumprod" and "int" in dtype:
        arrays[0] = arrays[0][:1]  # whose product fits
    if name == "ldexp":
        arrays[1] = rounded(widened(arrays[1]).real, "int8")
    if name == "bincount with weights":
        arrays[0] = rounded(widened(arrays[0]).real, "uint8")
    return arrays


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
def test_runs_on_the_gpu_and_agrees_with_the_cpu(gpu, name, dtype):
    """The cpu's own values are checked against NumPy in each family's tests."""
    arrays = arguments(name, dtype, 4)
    if name in REFUSED.get(tw.result_type(dtype).kind, ()):
        for device in ("cpu", "webgpu"):
            with pytest.raises(TypeError, match=r"^\w+: .*(bool|float|complex)"):
                run(name, arrays, device)
        return
    wanted = run(name, arrays, "cpu")
    for got, want in zip(run(name, arrays), wanted, strict=True):
        assert (got.device, got.shape, got.dtype) == ("webgpu", want.shape, want.dtype)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            tolerance = max(EPSILON.get(got.dtype.name, 0), 4e-6)
            np.testing.assert_allclose(widened(got), widened(want), tolerance, 1e-6)


def usual_arguments(name, side):
    integers = "bitwise" in name or "shift" in name or name in ("bincount", "gcd", "lcm", "unravel_index")
    return arguments(name, "int16" if integers else "float32", side)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - SIZE_FROM_DATA))
def test_new_values_compile_nothing(gpu, monkeypatch, name):
    """The shaders are noted as they are asked for, so that it does not matter what earlier tests have compiled."""
    asked, pipeline, arrays = set(), gpu.pipeline, usual_arguments(name, 4)
    monkeypatch.setattr(gpu, "plans", type(gpu.plans)(gpu.plans.capacity))
    monkeypatch.setattr(gpu, "pipeline", lambda source, writable: asked.add(source) or pipeline(source, writable))
    run(name, arrays)
    first = set(asked)
    run(name, [np.flip(array).copy() for array in arrays])
    assert len(asked - first) == 0


@pytest.mark.parametrize("name", sorted(CALLS.keys() - SIZE_FROM_DATA))
def test_shapes_on_meta(cpu, name):
    arrays = usual_arguments(name, 4)
    assert [(x.shape, x.dtype) for x in run(name, arrays, "meta")] == [(x.shape, x.dtype) for x in run(name, arrays)]
