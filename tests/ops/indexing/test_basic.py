import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.kernel_names import ScatterAdd
from tests.support.helpers import (
    EPSILON,
    FLOATS,
    GPU_DTYPES,
    INF,
    INTEGERS,
    NAN,
    ONE_OF_EACH_SIZE,
    check,
    in_software_class,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

pytestmark = pytest.mark.usefixtures("backend")

S = np.s_
KEYS = [
    *(S[0], S[-1, 2], S[1, 2, 3], S[1, 2, 3, ...], S[...], (), S[:], np.int64(2)),
    *(S[1:3], S[::-1], S[..., ::-2], S[:, 5:1:-1, 1::3], S[-100:100], S[3:1], S[:, :0], S[:, 0::-1], S[-100::-1]),
    *(S[None], S[1, None, ..., None, 2], S[..., 1], S[:: 10**30]),
]


@with_tiny_limits
@pytest.mark.parametrize("key", KEYS, ids=repr)
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_reading_and_assigning(dtype, key):
    array = sample((5, 11, 23), dtype)
    x = tw.array(array)
    check(x[key], array[key])
    for update in (sample(array[key].shape, dtype, 1), sample(array[key].shape[-1:], dtype, 2), 1):
        x[key] = array[key] = update
        check(x, array)


def test_assignment_converts_like_numpy():
    x = tw.zeros(4, "int8")
    x[0], x[1:3], x[3:] = 2.9, tw.array([[1.5, -1.5]]), [True]
    check(x, np.int8([2, 1, -1, 1]))


def test_iteration():
    x = tw.array([[1, 2], [3, 4]])
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (len(x), 3 in x, 5 in x, x[x[0, 0]].tolist()) == (2, True, False, [3, 4])


def writes_through_nested_views(u):
    u[1][2] = -1
    u[::-1][1:, None][0, 0, ::2][1:] = -2
    return u


def view_sees_later_writes(u):
    inner = u[1:-1]
    corner = inner[:, :2]
    inner += 100
    u[1, 0] = -5
    u *= 2
    return corner


def overlapping_shift(u):
    u[1:] = u[:-1]
    u[:, :-1] += u[:, 1:]
    u += u[::-1]
    u -= u[0]
    u += u
    return u


def elements_are_not_views(u):
    first = u[0, 0]
    u[0, 0], u[1, 1] = u[1, 1], u[0, 0]
    u[2, 2] = first
    last = u[-1, -1]
    last += 1000
    return u


def zero_dimensional_view(u):
    cell = u[1, 1, ...]
    cell += 7
    return u


def rows_updated_in_a_loop(u):
    for i, row in enumerate(list(u)):
        row *= i
    return u


def long_chain_of_views(u):
    view = u
    for _ in range(2001):
        view = view[::-1]
    view[0] = 0
    return u


@pytest.mark.parametrize(
    "program",
    [
        writes_through_nested_views,
        view_sees_later_writes,
        overlapping_shift,
        elements_are_not_views,
        zero_dimensional_view,
        rows_updated_in_a_loop,
        long_chain_of_views,
    ],
)
def test_views_behave_as_in_numpy(program):
    array = np.arange(24, dtype=np.int32).reshape(4, 6)
    check(program(tw.array(array)), program(array))


@pytest.mark.parametrize(
    "derive",
    [
        tw.array,
        tw.copy,
        tw.positive,
        tw.stop_gradient,
        lambda x: x.flatten(),
        lambda x: x.astype(x.dtype),
        lambda x: tw.tile(x, 1),
        lambda x: x.to_device(x.device),
        lambda x: x.sum(()),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_copy_is_independent(derive, dtype):
    x = tw.zeros(3, dtype)
    y = derive(x)
    x[0] = 1
    y[1] = 2
    x += 10
    assert (x.tolist(), y.tolist()) == ([11, 10, 10], [0, 2, 0])


def test_writing_to_a_tile_changes_one_element():
    x = tw.tile(tw.zeros(2), (2, 1))
    x[0, 0] = 1
    assert x.tolist() == [[1, 0], [0, 0]]


def test_an_array_that_was_read_never_changes():
    x = tw.zeros(3)
    before = x.numpy()
    x[0] = 1
    x += 1
    assert before.tolist() == [0, 0, 0]


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("indices", [2, [], [0, -1, 0], [[1, 2], [3, -4]]], ids=repr)
def test_take(indices, axis):
    for x, array in strided_views(sample((6, 20, 13), "int16")):
        check(tw.take(x, indices, axis), np.take(array, indices, axis))


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_take_dtypes(dtype):
    array, indices = sample((3000, 3), dtype), np.random.default_rng(0).integers(-3000, 3000, 50)
    check(tw.take(tw.array(array), indices, axis=0), array[indices])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_tensor_indices_out_of_range_can_give_a_filler(dtype):
    limits = np.iinfo(dtype)
    indices = tw.array([2, 3, limits.max, limits.max // 2 + 2, limits.min or 9], dtype)
    assert tw.take([10, 20, 30], indices, mode="fill", fill_value=0).tolist() == [30, 0, 0, 0, 0]
    assert tw.grad(lambda x: tw.take(x, indices, mode="fill").sum())(tw.ones(3)).tolist() == [0, 0, 1]


def scatter_add(updates, indices, size, axis=0):
    inputs = {"updates": tw.array(updates), "indices": tw.array(indices, "int32")}
    return ENGINE.run_kernel(ScatterAdd, inputs, {"axis": axis, "size": size})


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("size", [7, 900])
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_scatter_add(dtype, size):
    updates, indices = sample((2, 100, 3), dtype), np.random.default_rng(0).integers(-7, 9, 100)
    want = widened(np.zeros((2, size, 3), updates.dtype))
    np.add.at(want, (slice(None), indices[indices < size]), widened(updates)[:, indices < size])
    check(scatter_add(updates, indices, size, axis=1), rounded(want, dtype), EPSILON[dtype] if dtype in FLOATS else 0)


@in_software_class
def test_a_million_updates_to_one_index():
    updates = np.abs(sample(10**6))
    gradient = tw.grad(lambda x: (tw.take(x, np.ones(10**6, np.int32)) * updates).sum())(tw.zeros(3))
    check(gradient, np.float32([0, updates.sum(dtype=np.float64), 0]), rtol=EPSILON["float32"])


def test_scatter_add_scales_each_destination_by_itself():
    groups = [[1e30, 3e30], [1e-30, 3e-30], [INF, 1], [-INF, -INF], [INF, -INF], [NAN, 1], [3e38, 3e38], [2.5, -2.5]]
    want = np.float32([4e30, 4e-30, INF, -INF, NAN, NAN, INF, 0])
    check(scatter_add(np.float32(groups).ravel(), np.repeat(range(8), 2), 8), want, rtol=EPSILON["float32"])
