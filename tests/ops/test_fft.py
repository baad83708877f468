import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    NAN,
    check,
    check_mistake,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

REAL, COMPLEX = sample((3, 10, 7)), sample((3, 10, 7), "complex64")
OVER_ONE = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
OVER_SEVERAL = [f"{name}{rank}" for name in OVER_ONE[:4] for rank in "2n"]


def data_for(name):
    return REAL if name.startswith(("rfft", "ihfft")) else COMPLEX


def agree(name, array, *args, x=None, error=3e-7):
    """The relative L2 error is near that of NumPy's own float32."""
    got = getattr(tw.fft, name)(tw.array(array) if x is None else x, *args)
    want = getattr(np.fft, name)(widened(array).astype("complex128" if array.dtype.kind == "c" else "float64"), *args)
    assert (got.shape, got.dtype) == (want.shape, "complex64" if want.dtype.kind == "c" else "float32")
    assert np.linalg.norm(got.numpy() - want) <= error * np.linalg.norm(want)


@with_tiny_limits
@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 20, 25, 31, 32, 37, 74, 77, 360, 1024], ids=str)
def test_lengths(backend, length):
    for name in OVER_ONE:
        agree(name, sample((3, length), data_for(name).dtype.name), length)


@pytest.mark.parametrize("length", [2**17, 10**5, 3**11, 7 * 11 * 13 * 31 * 4, 100_003, 2 * 50_021])
def test_long_lengths(gpu, length):
    for name in ("fft", "rfft", "irfft"):
        agree(name, sample(length, data_for(name).dtype.name), length, error=4e-7)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 4096), 1), ((5, 3000), 1), ((70, 36), 1), ((3, 400, 11), 1), ((1024, 5), 0), ((8192, 2), 0)],
)
def test_lines_that_fill_their_workgroups_unevenly(gpu, shape, axis):
    for name in ("fft", "ifft"):
        agree(name, sample(shape, "complex64"), None, axis)


def test_many_short_transforms(gpu):
    agree("fft", sample((100_000, 3), "complex64"))
    agree("rfft", sample((4, 100_000)), None, 0)


@pytest.mark.parametrize("name", OVER_ONE)
@pytest.mark.parametrize("args", [(), (4, 0), (None, 1, "ortho"), (13, 1, "forward"), (6, -1, None), (41, 0)], ids=str)
def test_options_over_one_axis(backend, name, args):
    agree(name, data_for(name), *args)


@pytest.mark.parametrize("name", OVER_SEVERAL)
@pytest.mark.parametrize("args", [(), ((4, 5), (2, 0)), (None, (1, 0), "ortho"), ((-1, 8), (0, 1), "forward")], ids=str)
def test_options_over_several_axes(backend, name, args):
    agree(name, data_for(name), *args)


@pytest.mark.parametrize("name", OVER_ONE[:4])
def test_strided(backend, name):
    for x, array in strided_views(data_for(name)):
        agree(name, array, None, 1, x=x)
    agree(name, data_for(name).ravel()[1:9], x=tw.array(data_for(name).ravel())[1:9])


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_dtypes(backend, dtype):
    for name in ("fft", "irfft", *["rfft"] * (dtype != "complex64")):
        agree(name, sample(12, dtype))


def test_edges(backend):
    for name in OVER_ONE:
        agree(name, np.zeros((0, 4), "float32"))
    check(tw.fft.fft(tw.zeros(0), 2), np.zeros(2, "complex64"))
    for length in (4, 5):  # a real signal has no imaginary part at frequency zero
        check(tw.fft.irfft([complex(length, NAN), 0, 0], length), np.ones(length, "float32"), 1e-6)
    rows = tw.fft.fft([[NAN, 1, 2], [0, 0, 0]]).numpy()
    assert np.isnan(rows[0]).all()
    assert not rows[1].any()


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(backend, n):
    for name in ("fftfreq", "rfftfreq"):
        check(getattr(tw.fft, name)(n, 0.3), getattr(np.fft, name)(n, 0.3).astype("float32"))
        check(getattr(tw.fft, name)(n, tw.array(0.5)), getattr(np.fft, name)(n, 0.5).astype("float32"), 3e-7)
    array = sample((n, 3), "int16")
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 0, (-1,)):
            check(getattr(tw.fft, name)(array, axes), getattr(np.fft, name)(array, axes))


@pytest.mark.parametrize("name", OVER_ONE + OVER_SEVERAL)
def test_meta(cpu, name):
    got, want = (getattr(tw.fft, name)(tw.array(data_for(name), device=device)) for device in ("meta", "cpu"))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)


def case(name, *args):
    return lambda xp, x: getattr(xp.fft, name)(x, *args), data_for(name)


GRADIENTS = {
    **{f"{name} {args}": case(name, *args) for name in OVER_ONE for args in [(), (8, 1, "ortho"), (11, 1, "forward")]},
    **{name: case(name) for name in OVER_SEVERAL},
    "fft of real numbers": (lambda xp, x: xp.fft.fftshift(xp.fft.fft(x)), REAL),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(backend, name):
    check_gradients(__name__, name, atol=3e-5)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.fft.fft(x, 0), ValueError, "fft: .*got 0"),
        (lambda x: tw.fft.fft(x, -1), ValueError, "fft: .*got -1"),
        (lambda x: tw.fft.fft(x, 2.5), TypeError, "fft: .*2.5"),
        (lambda x: tw.fft.ifft(x, axis=2), IndexError, r"ifft: .*\(2, 3\)"),
        (lambda x: tw.fft.fft(x, norm="unit"), ValueError, "fft: 'unit'"),
        (lambda x: tw.fft.rfft(x * 1j), TypeError, "rfft: .*complex64"),
        (lambda x: tw.fft.irfft(x[:, :1]), ValueError, "irfft: .*got 0"),
        (lambda x: tw.fft.fftn(x, (2, 2), (0,)), ValueError, r"fftn: s \("),
        (lambda x: tw.fft.fft2(x[0]), IndexError, r"fft2: .*\(3,\)"),
        (lambda x: tw.fft.fftfreq(2.5), ValueError, "fftfreq: .*2.5"),
        (lambda x: tw.fft.rfftfreq(0), ZeroDivisionError, "rfftfreq: .*got 0"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
