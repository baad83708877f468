import array as stdlib_array
import collections

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import GPU_DTYPES, NAN, check, rounded, sample, with_tiny_limits

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3,), (2, 0, 3), (37, 53)])
@pytest.mark.parametrize("dtype", [*GPU_DTYPES, "float64", "complex64", "complex128"])
def test_round_trip(backend, dtype, shape):
    array = sample(shape, dtype)
    x = tw.array(array)
    check(x, array)
    assert (x.ndim, x.size, x.device) == (array.ndim, array.size, backend)
    check(x.to_device("cpu").to_device(backend), array)


@pytest.mark.parametrize(
    ("data", "want"),
    [
        (True, np.True_),
        (3, np.int32(3)),
        (0.5, np.float32(0.5)),
        (1j, np.complex64(1j)),
        ([], np.float32([])),
        ([[], []], np.float32([[], []])),
        ([True, 2], np.int32([1, 2])),
        (((1, 2.5),), np.float32([[1, 2.5]])),
        (range(3), np.int32([0, 1, 2])),
        (np.float64(0.1), np.float64(0.1)),
        ([np.int8([1]), np.int8([2])], np.int8([[1], [2]])),
        (np.array([1, 2], ">i2"), np.int16([1, 2])),
        (np.int16([[1, 2], [3, 4]]).T[::-1], np.int16([[2, 4], [1, 3]])),
        (stdlib_array.array("h", [1, 2]), np.int16([1, 2])),
        (collections.namedtuple("Point", "x y")(1, 2), np.int32([1, 2])),
    ],
    ids=repr,
)
def test_kinds_of_data(data, want):
    check(tw.array(data), want)


def test_lists_of_tensors():
    x = tw.array([1, 2], "float16")
    check(tw.array([[x[1], 5], x]), np.float16([[2, 5], [1, 2]]))
    check(tw.array([x, x], "int8"), np.int8([[1, 2], [1, 2]]))


def test_python_numbers_go_straight_to_the_dtype():
    check(tw.array([0.1], "float64"), np.float64([0.1]))
    check(tw.array([2**64 - 1], "uint64"), np.uint64([2**64 - 1]))
    check(tw.array([1.00390625, NAN], "bfloat16"), rounded([1, NAN], "bfloat16"))


@pytest.mark.parametrize("convert", [tw.array, tw.asarray, lambda array: tw.reshape(array, -1)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_conversion_copies(convert, dtype):
    array = rounded(np.ones(3), dtype)
    x = convert(array)
    array[0] = 5
    assert x.tolist() == [1, 1, 1]


def test_sharing_memory():
    array = np.ones(2, np.float32)
    x = tw.asarray(array, device="cpu", copy=False)
    array[0] = 5
    assert x.tolist() == [5, 1]
    x += 1
    assert (x.tolist(), array.tolist()) == ([6, 2], [5, 1])


@pytest.mark.parametrize("shape", [(), 5, (3, 0), (3, 7)])
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_filled(dtype, shape):
    want, threes = rounded(np.ones(shape), dtype), rounded(np.full(shape, 3), dtype)
    check(tw.ones(shape, dtype), want)
    check(tw.zeros(shape, dtype), np.zeros_like(want))
    check(tw.full(shape, 3, dtype), threes)
    x = tw.empty(shape, dtype)
    check(tw.ones_like(x), want)
    check(tw.zeros_like(want), np.zeros_like(want))
    check(tw.full_like(tw.empty_like(x), 3), threes)


def test_full_broadcasts_its_value():
    check(tw.full((2, 2), [1, 2]), np.int32([[1, 2], [1, 2]]))
    check(tw.full(2, -(2**40), "int64"), np.int64([-(2**40)] * 2))


def test_like_follows_the_device():
    assert tw.zeros_like(tw.ones(2, device="cpu")).device == "cpu"
    assert tw.arange(tw.array(2, device="cpu")).device == "cpu"


def test_numpys_keywords():
    x = tw.ones(2, "int32", "F")
    assert tw.array(x, copy=None) is x
    check(tw.array([1, 1], ndmin=3, order="C"), np.int32([[[1, 1]]]))
    check(tw.zeros_like(x, order="C"), np.int32([0, 0]))
    check(tw.arange(stop=2), np.int32([0, 1]))


@with_tiny_limits
@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((5,), "int32"),
        ((0,), "int32"),
        ((5, 2), "int32"),
        ((10, -7, -3), "int8"),
        ((250, 0, -50), "uint8"),
        ((2**40, 2**43, 2**39 + 1), "int64"),
        ((3, -(2**35), -(2**33)), "int64"),
        ((0.5, 4, 1.5), "int32"),
        ((3000,), "float16"),
        ((-1, 1, 0.1), "float32"),
        ((1e3, 0, -0.01), "float32"),
    ],
)
def test_arange(arguments, dtype):
    if "int" in dtype:
        check(
            tw.arange(*arguments, dtype=dtype),
            np.arange(*arguments, dtype=dtype if "u" not in dtype else int).astype(dtype),
        )
    else:
        check(tw.arange(*arguments, dtype=dtype), np.arange(*arguments).astype(dtype), rtol=2.0**-23, atol=1e-9)


def test_arange_dtypes():
    assert [tw.arange(3).dtype, tw.arange(3.0).dtype, tw.arange(np.int64(3)).dtype] == ["int32", "float32", "int64"]


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("arguments", [(0, 1, 0), (2, 3, 1), (-1, 1, 11), (1, 1e-20, 4), (-3, 7, 1001)])
def test_linspace(arguments, endpoint):
    check(tw.linspace(*arguments, endpoint), np.linspace(*arguments, endpoint, dtype=np.float32), rtol=2.0**-23)


def test_linspace_of_integers():
    check(tw.linspace(-5, 5, 7, dtype="int32"), np.linspace(-5, 5, 7, dtype=np.int32))
    check(tw.linspace(0, 2**30 + 2, 3, dtype="int32"), np.linspace(0, 2**30 + 2, 3, dtype=np.int32))


@pytest.mark.parametrize("arguments", [(3,), (0,), (2, 5, 1), (5, 2, -2), (3, 3, 7)])
def test_eye(arguments):
    check(tw.eye(*arguments), np.eye(*arguments, dtype=np.float32))
