import numpy as np
import pytest

import tensorweft as tw
from tests.ops.sorting.test_basic import awkward
from tests.support.helpers import ALL_GPU_DTYPES, NAN, check, check_mistake, rounded, sample, widened

pytestmark = pytest.mark.usefixtures("backend")


def agree(array, dtype, **options):
    values, *rest = np.unique(widened(array), True, True, True, **options)
    got = tw.unique(tw.array(array), True, True, True, **options)
    check(got[0], rounded(values, dtype))
    for each, want in zip(got[1:], rest, strict=True):
        check(each, want.astype(np.int32))
    check(tw.unique(array, **options), rounded(values, dtype))
    check(tw.unique(array, return_counts=True, **options)[1], rest[2].astype(np.int32))


@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_unique(dtype, equal_nan):
    agree(awkward((6, 17), dtype), dtype, equal_nan=equal_nan)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1,), (1500,)])
def test_unique_lengths(shape):
    agree(sample(shape, "int8"), "int8")


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 3), 0), ((5, 40), -1), ((2, 30, 2), 1), ((9, 1), 0), ((9,), 0), ((3, 0), 0), ((0, 2), 0)]
)
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
def test_unique_slices(dtype, shape, axis):
    rng = np.random.default_rng(0)
    choices = {"int8": [-1, 1], "float32": [-1, 0, -0.0, NAN], "complex64": [1j, -1j, -1]}[dtype]
    agree(rng.choice(np.array(choices, dtype), shape), dtype, axis=axis)


@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_the_standards_forms(name):
    array = np.float32([[2, NAN, 0], [NAN, 2, -1]])
    got, want = getattr(tw, name)(array), getattr(np, name)(array)
    assert got._fields == want._fields
    check(got.values, want.values)
    for each, numpys in zip(got[1:], want[1:], strict=True):
        check(each, numpys.astype(np.int32))
    check(tw.unique_values(array), want.values)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_isin(dtype, invert):
    array, members = awkward((4, 25), dtype), awkward((2, 9), dtype, seed=7)
    check(tw.isin(array, members, invert=invert), np.isin(widened(array), widened(members), invert=invert))


@pytest.mark.parametrize(("element", "members"), [([1, 2], []), ([], [1]), (2, [2, 3]), ([1, 2], 2), ([1], [2**40])])
def test_isin_of_little(element, members):
    check(tw.isin(element, members), np.isin(element, members))


@pytest.mark.parametrize("assume_unique", [False, True])
def test_setdiff1d(assume_unique):
    array = np.float32([[4, 1, NAN], [2, 7, 0]] if assume_unique else [[4, 1, NAN, 4], [2, NAN, 0, 1]])
    check(tw.setdiff1d(array, [2, 0, NAN], assume_unique), np.setdiff1d(array, [2, 0, NAN], assume_unique))


def test_list_diff():
    values, positions = tw.list_diff(tw.array([4, 1, 4, 2], "int8"), [1, 300], "int64")
    check(values, np.int8([4, 4, 2]))
    check(positions, np.int64([0, 2, 3]))


def test_the_gradient_goes_to_the_first_of_equal_elements():
    check(tw.grad(lambda x: (tw.unique(x) ** 2).sum())(tw.array([3.0, 1.0, 3.0])), np.float32([6, 2, 0]))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.unique(x, axis=2), np.exceptions.AxisError, "unique: axis 2"),
        (lambda x: tw.list_diff(x, [1]), ValueError, r"list_diff: x must have .*\(2, 3\)"),
        (lambda x: tw.list_diff(x[0], [1], "float32"), TypeError, "list_diff: index_dtype"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
