"""Each way to load and store float16 gives NumPy's bits, and the probe allows only those that do."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.device import float16
from tensorweft.kernels.webgpu.device.driver import Float16Support

EVERY = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(params=list(Float16Support), ids=lambda level: level.name)
def level(request, gpu):
    if request.param > gpu.driver.float16:
        pytest.skip(f"the adapter's float16 conversions are exact only up to {gpu.driver.float16.name}")
    before = gpu.tuning
    gpu.retune(before._replace(float16=request.param))
    yield
    gpu.retune(before)


def assert_same_bits(actual, expected):
    actual, bits = actual.numpy(), f"u{expected.itemsize}"
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    np.testing.assert_array_equal(*(each.view(bits)[~np.isnan(expected)] for each in (actual, expected)))


def around_every_tie():
    sizes = np.append(EVERY[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (sizes[1:] + sizes[:-1]) / 2
    extremes = np.float32([1e-45, 1e-38, 1e5, 3e38, np.inf, np.nan])
    sizes = np.concatenate([sizes, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes])
    return np.concatenate([sizes, -sizes])


def test_every_float16_is_loaded_exactly(level):
    with np.errstate(all="ignore"):
        expected = EVERY.astype(np.float32)
    assert_same_bits(tw.array(EVERY).astype("float32"), expected)
    assert_same_bits(tw.array(EVERY)[::-1].astype("float32"), expected[::-1].copy())


def test_every_store_rounds_to_nearest_even(level):
    floats = around_every_tie()
    with np.errstate(all="ignore"):
        expected = floats.astype(np.float16)
    x = tw.array(floats)
    assert_same_bits(x.astype("float16"), expected)
    assert_same_bits(tw.jit(lambda x: x.astype("float16").astype("float32"))(x), expected.astype(np.float32))
    # A reduction stores its elements one by one.
    assert_same_bits(tw.jit(lambda x: tw.stack([x, x], 1).max(1).astype("float16"))(x), expected)


def test_writing_part_of_a_word_keeps_the_rest(level):
    expected = np.arange(23, dtype=np.float16)
    x = tw.array(expected)
    for each in (x, expected):
        each[1:18] += np.float16(0.5)
        each[::3] *= np.float16(2)
    assert_same_bits(x, expected)


def toward_zero(x):
    with np.errstate(all="ignore"):
        nearest = x.astype(np.float16)
        return np.where(abs(nearest) > abs(x), np.nextafter(nearest, np.float16(0)), nearest)


def flushed(x):
    return np.where(abs(x) < 2**-14, np.copysign(0, x), x)


@pytest.mark.parametrize(
    ("field", "fault", "expected"),
    [
        ("rounded", lambda probe: probe["halves"], Float16Support.ROUNDS),
        ("rounded", lambda probe: toward_zero(probe["floats"]), Float16Support.STORES),
        ("vectors", lambda probe: probe["halves"].clip(-65504, 65504), Float16Support.STORES),
        ("stored", lambda probe: flushed(probe["halves"]), Float16Support.UNPACKS),
        ("unpacked", lambda probe: flushed(probe["halves"]), Float16Support.NONE),
        ("unpacked", lambda probe: np.nan_to_num(probe["halves"], posinf=np.inf, neginf=-np.inf), Float16Support.NONE),
    ],
)
def test_the_probe_notices_a_faulty_conversion(field, fault, expected):
    data = float16.probe_input()
    assert float16.support_shown_by(data) is Float16Support.NONE
    probe = data.view(float16._PROBE)[0]
    for name in float16._OUTPUTS:
        probe[name] = probe["halves"]
    probe[field] = fault(probe)
    assert float16.support_shown_by(data) is expected
