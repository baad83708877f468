"""Integer arrays and masks in square brackets, and `x.at`."""

import operator

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    INF,
    INTEGERS,
    NAN,
    check,
    check_mistake,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

pytestmark = pytest.mark.usefixtures("backend")

S, SHAPE = np.s_, (4, 5, 6)
I, J, COLUMN = np.array([3, 0, -1, 0]), np.array([1, -5, 4, 1]), np.array([[2], [-1]])  # noqa: E741
MASK = sample(SHAPE, "bool")
KEYS = {
    "one array": S[I],
    "a matrix of positions": S[:, COLUMN],
    "two arrays": S[I, J],
    "broadcast": S[COLUMN, J, 2],
    "side by side": S[::-1, I, J],
    "apart": S[I, :, J],
    "apart from an integer": S[1, 1:4, J],
    "parted by a new axis": S[:, I, None, J],
    "parted by an empty ellipsis": S[:, I, ..., J],
    "after new axes": S[None, ..., None, J],
    "whole mask": S[MASK],
    "mask of leading axes": S[MASK[:, :, 0]],
    "mask of trailing axes": S[::-2, MASK[0]],
    "mask in the middle": S[1:, MASK[0, :, 0], ::2],
    "mask and array": S[np.array([True, False, True, False]), :, COLUMN],
    "mask and integer": S[2, :, MASK[0, 0]],
    "two masks": S[np.array([True, False, True, False]), np.array([False, True, True, False, False])],
    "empty mask": S[np.zeros(SHAPE, bool)],
    "empty array": S[:, np.zeros((0, 2), int)],
    "true": S[np.array(True)],
    "false": S[:, np.array(False)],
    "true and array": S[I, np.array(True)],
    "0-d array": S[np.array(2), J],
}
FORMS = {"numpy": np.asarray, "list": lambda array: array.tolist() if array.size else array, "tensor": tw.array}


def spelled(key, form):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(FORMS[form](part) if isinstance(part, np.ndarray) else part for part in parts)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", KEYS)
def test_reading_and_assigning(name, form):
    key, array = KEYS[name], sample(SHAPE, "int32")
    x, ours, shape = tw.array(array), spelled(key, form), array[key].shape
    check(x[ours], array[key])
    for update in (sample(shape, "int32", 1), sample(shape[-1:], "int32", 2), sample(1, "int32"), 7):
        x[ours] = array[key] = update
        check(x, array)


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_dtypes_and_strides(dtype):
    for layout in range(6):
        x, array = strided_views(sample(SHAPE, dtype))[layout]
        array, mask = array.copy(), sample(array.shape, "bool")
        check(x[tw.array(mask)], array[mask])
        x = x.at[...].get() if layout == 5 else x  # a broadcast is read-only, and this has its strides
        x[[2, 0, 2], :, [1, 1, 1]] = array[[2, 0, 2], :, [1, 1, 1]] = sample((3, array.shape[1]), dtype, 1)
        x[tw.array(mask)] = array[mask] = sample((), dtype, 2)
        check(x, array)


def test_a_pick_is_a_copy_and_writes_reach_a_views_base():
    x = tw.zeros((3, 3), "int32")
    picked, row = x[[0, 1]], x[1]
    picked += 1
    row[[0, 2]] = 5
    x[:, 1][tw.array([True, False, True])] += 2
    x[[0, 0], [0, 0]] += 1
    assert (x.tolist(), row.tolist()) == ([[1, 2, 0], [5, 0, 5], [0, 2, 0]], [5, 0, 5])


def test_a_tensor_may_be_its_own_index_and_value():
    x = tw.array([2, 0, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2]


@with_tiny_limits
def test_the_last_of_many_writes_wins():
    positions, values = np.random.default_rng(0).integers(-50, 50, 100_003), np.arange(100_003, dtype=np.int32)
    x, array = tw.zeros(3000, "int32"), np.zeros(3000, np.int32)
    x[tw.array(positions)] = array[positions] = values
    check(x, array)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_strays_in_a_tensor_can_be_filled_and_dropped(dtype):
    x, out_of_range = tw.ones((3, 4), "int32"), tw.array([1, 4, np.iinfo(dtype).max, np.iinfo(dtype).min or 100], dtype)
    for key in ((0, out_of_range), (out_of_range * 0, out_of_range), (out_of_range, 0)):
        assert x.at[key].get(mode="fill", fill_value=0).tolist() == [1, 0, 0, 0]
    x = x.at[0, out_of_range].set(5, mode="drop").at[out_of_range, 0].add(2, mode="drop")
    x = x.at[2, out_of_range].max(9, mode="drop").at[out_of_range, 3].min(0, mode="drop")
    assert x.tolist() == [[1, 5, 1, 1], [3, 1, 1, 0], [1, 9, 1, 1]]


@with_tiny_limits
@pytest.mark.parametrize("shape", [(0,), (1,), (9001,), (3, 0), (70, 1, 67)])
def test_nonzero(shape):
    array = sample(shape) * sample(shape, "bool", 1)
    array.flat[:2] = np.float32([NAN, -0.0])[: array.size]
    check(tw.flatnonzero(array), np.flatnonzero(array).astype(np.int32))
    check(tw.argwhere(array), np.argwhere(array).astype(np.int32))
    for got, want in zip(tw.nonzero(array), np.nonzero(array), strict=True):
        check(got, want.astype(np.int32))


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_a_long_mask(backend):
    array = sample(1_000_003)
    x = tw.array(array)
    check(x[x > 0], array[array > 0])


def test_only_sizes_are_read_back(backend, monkeypatch):
    x, reads = tw.array(sample((50, 40))), []
    fetch = type(x._value.backend).download
    monkeypatch.setattr(type(x._value.backend), "download", lambda *args: reads.append(args[1].size) or fetch(*args))
    rows = x.argmax(0)
    x[rows, tw.arange(40)] = x[rows].at[rows % 40].add(1)[0]
    x[x < 0] = 0
    assert reads == []
    x[x > 1] = -x[x > 1]
    assert reads == ([] if backend == "cpu" else [1, 1])


@with_tiny_limits
def test_assignment_runs_in_place():
    x = tw.zeros((300, 300))
    storage = x._value.storage
    x[[1, 2], [3, 4]] = 1
    x[:, tw.array([5])] = 2
    assert x._value.storage is storage


@pytest.mark.parametrize(("method", "ufunc"), [("add", np.add), ("min", np.minimum), ("max", np.maximum)])
class TestAt:
    @pytest.mark.parametrize("key", [S[1:, ::2], S[1, 2, 3], *KEYS.values()], ids=["slices", "element", *KEYS])
    def test_keys(self, method, ufunc, key):
        array = sample(SHAPE, "int32")
        x, values, want = tw.array(array), sample(array[key].shape, "int32", 1), array.copy()
        ufunc.at(want, key, values)
        check(getattr(x.at[spelled(key, "tensor")], method)(values), want)
        check(x, array)

    @pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
    def test_dtypes(self, method, ufunc, dtype):
        array, values, positions = sample(9, dtype), sample(30, dtype, 1), np.arange(30) % 7
        want = widened(array).astype("complex128" if dtype == "complex64" else widened(array).dtype)
        ufunc.at(want, positions, widened(values))
        check(getattr(tw.array(array).at[positions], method)(values), rounded(want, dtype), 1e-6 * (dtype[0] in "fc"))

    def test_special_values(self, method, ufunc):
        want, values = np.float32([1, NAN, 2, 3, -0.0]), np.float32([NAN, 5, 0, INF, -INF, -NAN])
        got = getattr(tw.array(want).at[[0, 0, 1, 2, 2, 3]], method)(values)
        with np.errstate(all="ignore"):
            ufunc.at(want, [0, 0, 1, 2, 2, 3], values)
        check(got, want)
        assert np.signbit(got.numpy()[4])


X, TIED = sample(SHAPE), np.float32([1, 2, 2, 0])
GRADIENTS = {
    "arrays": (lambda xp, x: x[I, :, J] * x[COLUMN, J, 2].sum(), X),
    "mask": (lambda xp, x: x[xp.asarray(MASK)] ** 2, X),
    "set": (lambda xp, x, v: x.at[I, :, J].set(v) ** 2, X, sample((4, 5), seed=1)),
    "set under a mask": (lambda xp, x, v: x.at[xp.asarray(MASK[..., 0])].set(v) ** 2, X, sample(6, seed=1)),
    "add": (lambda xp, x, v: x.at[I, J].add(v) ** 2, X, sample(6, seed=1)),
    "max at ties": (lambda xp, x, v: x.at[np.array([0, 1, 1, 3])].max(v), TIED, np.float32([5, 2, 2, -1])),
    "min at ties": (lambda xp, x, v: x.at[np.array([0, 0, 2, 3])].min(v), TIED, np.float32([0, 0, 2, 4])),
    "take_along_axis": (lambda xp, x: xp.take_along_axis(x, np.abs(J).reshape(4, 1, 1), 2), X),
    "complex": (lambda xp, z: z.at[I].add(z[np.array([1, 1, 2, 2])] ** 2), sample(4, "complex64")),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name, atol=1e-5)


def test_second_derivatives():
    tw.testing.check_grads(lambda x, v: x.at[I].set(v * v).at[[1, 1]].max(v[:2]) ** 3, (TIED + 3, sample(4) * 4))


def test_shapes_on_meta():
    x, positions = tw.zeros(SHAPE, device="meta"), tw.zeros(7, "int32", device="meta")
    x[positions] = x[positions[0]]
    x[x > 0] = 1
    assert (x[positions, :, positions].shape, x.at[positions].min(0).shape) == ((7, 5), SHAPE)


MISTAKES = [
    (lambda x: x[[0, 2]], IndexError, "getitem: index 2 is out of range for axis 0 of length 2"),
    (lambda x: x[:, np.array([-4])], IndexError, "getitem: index -4 is out of range for axis 1"),
    (lambda x: x[tw.array([0]), 3], IndexError, "getitem: index 3"),
    (lambda x: x[[2**70]], IndexError, "getitem: .*out of range"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, r"getitem: index arrays of shapes \(2,\) and \(3,\)"),
    (lambda x: x[x[0] > 0], IndexError, r"getitem: a mask \(shape \(3,\)\)"),
    (lambda x: x[x > 0, 0], IndexError, "getitem: 3 indices"),
    (lambda x: x[x], IndexError, "getitem: an index is made of"),
    (lambda x: x[[0.0]], IndexError, "getitem: an index is made of"),
    (lambda x: x["a"], IndexError, "getitem: an index is made of"),
    (lambda x: x[:0][tw.array([0])], IndexError, "getitem: index 0 .* length 0"),
    (lambda x: x[tw.zeros(1, "int32", device="meta")], ValueError, "getitem: .*one device"),
    (lambda x: operator.setitem(x, [0, 5], 9), IndexError, "setitem: index 5"),
    (lambda x: operator.setitem(x, x > 0, [1, 2]), ValueError, r"setitem: the value \(shape \(2,\)\)"),
    (lambda x: x.at[[0, 1]].add([1, 2]), ValueError, r"add: the value \(shape \(2,\)\)"),
    (lambda x: tw.nonzero(x[0, 0]), ValueError, "nonzero: x must have 1 or more axes"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
