import numpy as np
import pytest
from numpy.exceptions import AxisError

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    INF,
    NAN,
    check,
    check_mistake,
    edge_values,
    in_software_class,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

TIES = np.float32([[3, 1, 3, 0, 1], [0, 0, 2, -1, 2], [5, 4, 4, 4, -2]])

GRADIENTS = {
    "sort": (lambda xp, x: xp.sort(x), TIES),
    "sort down columns": (lambda xp, x: xp.sort(x, axis=0, descending=True), TIES),
    "sort flattened": (lambda xp, x: xp.sort(x, axis=None), TIES),
    "top_k": (lambda xp, x: tw.top_k(x, 2)[0] if xp is tw else xp.sort(x, descending=True)[:, :2], sample((3, 5))),
}


def awkward(shape, dtype, seed=0):
    """Many ties, extremes, zeros and NaNs of both signs, among ordinary values."""
    rng = np.random.default_rng(seed)
    if dtype == "complex64":
        return np.stack([awkward(shape, "float32", seed + part) for part in (1, 2)], -1).view(dtype)[..., 0]
    edges = edge_values(dtype)
    if "float" in dtype:
        bits = edges.view(f"u{edges.itemsize}")
        edges = np.concatenate([bits, bits[-1:] + 1, bits[-1:] | bits[1]]).view(edges.dtype)
    array, chosen = sample(shape, dtype, seed), rng.random(shape) < 0.6
    array[chosen] = rng.choice(edges, chosen.sum())
    return array


def stable_order(array, axis=-1, descending=False):
    with np.errstate(invalid="ignore"):
        array = widened(array)
    if descending:
        return array.shape[axis] - 1 - np.flip(stable_order(np.flip(array, axis), axis), axis)
    return np.argsort(array, axis, kind="stable").astype(np.int32)


def agree(x, array, axis=-1, descending=False):
    order = stable_order(array, axis, descending)
    check(tw.argsort(x, axis, descending=descending), order)
    got, want = tw.sort(x, axis, descending=descending), np.take_along_axis(array, order, axis)
    check(got, want)
    if x.dtype != tw.bfloat16:  # which the host computes as float32
        assert got.numpy().tobytes() == want.tobytes()


@in_software_class
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(7, 13), (2, 601)])
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_dtypes(backend, dtype, shape, descending):
    array = awkward(shape, dtype)
    agree(tw.array(array), array, descending=descending)


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1,), (128,), (129,), (3, 256), (257,), (1501,), (3000, 5)])
def test_lengths(backend, shape):
    array = awkward(shape, "float32")
    agree(tw.array(array), array)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_a_row_longer_than_a_shader_loop(backend, dtype):
    array = awkward(100_003, dtype)
    agree(tw.array(array), array)


@with_tiny_limits
@in_software_class
def test_a_row_far_longer_than_the_bindings(backend):
    array = sample(30_003, "bool")
    check(tw.argsort(array), stable_order(array))


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_strided(backend, axis):
    for x, array in strided_views(awkward((3, 140, 4), "int16")):
        agree(x, array, axis)


def test_flattened_and_zero_dimensional(backend):
    check(tw.sort(TIES, None, "stable"), np.sort(TIES, None))
    check(tw.argsort(TIES, None, stable=False), stable_order(TIES.ravel()))
    check(tw.argsort(3.0), np.int32([0]))


def test_a_sorted_tensor_is_independent(backend):
    x = tw.array([1.0])
    tw.sort(x)[0] = 5
    assert x.tolist() == [1]


@pytest.mark.parametrize("kth", [0, 2, -1, (1, 2)])
def test_partition(backend, kth):
    want = np.partition(TIES, kth, 0).take(kth, 0)
    check(tw.take(tw.partition(TIES, kth, 0), kth, 0), want)
    assert np.array_equal(np.take_along_axis(TIES, tw.argpartition(TIES, kth, 0).numpy(), 0).take(kth, 0), want)


@pytest.mark.parametrize(("k", "axis"), [(0, -1), (3, -1), (5, 1), (2, 0)])
def test_top_k(backend, k, axis):
    values, positions = tw.top_k(TIES, k, axis=axis)
    want = np.argsort(-TIES, axis, kind="stable").take(range(k), axis).astype(np.int32)
    check(positions, want)
    check(values, np.take_along_axis(TIES, want, axis))


def agree_on_top_k(x, array, k):
    values, positions = tw.top_k(x, k)
    order = stable_order(array, descending=True)[..., :k]
    check(positions, order)
    assert values.numpy().tobytes() == np.take_along_axis(array, order, -1).tobytes()


def agree_on_partition(array, places):
    order, ordered = tw.argpartition(array, places).numpy(), np.sort(array)
    assert np.array_equal(np.sort(order), np.broadcast_to(np.arange(array.shape[-1]), array.shape))
    edges = sorted({edge for place in places for edge in (place, place + 1)})
    for got in (np.take_along_axis(array, order, -1), tw.partition(array, places).numpy()):
        runs = np.concatenate([np.sort(run) for run in np.split(got, edges, -1)], -1)
        assert np.array_equal(runs, ordered, equal_nan=True)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64", "complex64"])
def test_long_rows(backend, dtype):
    array = awkward((2, 9001), dtype)
    agree(tw.array(array), array, descending=True)
    agree_on_top_k(tw.array(array), array, 50)
    if dtype != "complex64":
        agree_on_partition(array, (4000, 4001, 9000))


@with_tiny_limits
@in_software_class
@pytest.mark.parametrize("make", [awkward, sample])
@pytest.mark.parametrize(
    ("shape", "k"), [((70, 9), 2), ((3, 513), 1), ((2, 2100), 100), ((2, 2100), 700), ((2100,), 2100), ((4203,), 2049)]
)
def test_top_k_of_any_size(backend, make, shape, k):
    array = make(shape, "float32")
    agree_on_top_k(tw.array(array), array, k)


@pytest.mark.parametrize("k", [40, 1024])
def test_top_k_of_a_vocabulary(backend, k):
    array = sample((1, 151_936))
    array[0, -3:] = 100  # in a last chunk that may be shorter than k
    agree_on_top_k(tw.array(array), array, k)
    agree_on_top_k(tw.array(array)[:, ::-3], array[:, ::-3], k)


@with_tiny_limits
@pytest.mark.parametrize("places", [(0,), (1, 700, 701, 2000, 2001, 3000, 4200), tuple(range(0, 4000, 400))])
def test_partition_of_long_rows(backend, places):
    agree_on_partition(awkward((1, 4201), "float32"), places)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_partition_of_rows_that_workgroups_share(backend, dtype):
    agree_on_partition(sample((2, 33_001), dtype), (11, 16_500, 33_000))


def test_chunks_of_several_tiles(gpu):
    array = awkward(2**20 + 3, "uint8")
    check(tw.argsort(array), stable_order(array))


def test_the_gradient_of_a_partition_follows_its_order(backend):
    x = tw.array(sample(4201))
    check(tw.grad(lambda x: (tw.partition(x, 9) ** 2).sum())(x), 2 * x.numpy())


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_searchsorted(backend, dtype, side):
    table, values = awkward(200, dtype), awkward((5, 30), dtype, seed=5)
    order = stable_order(table)
    want = np.searchsorted(widened(table[order]), widened(values), side).astype(np.int32)
    check(tw.searchsorted(tw.array(table[order]), tw.array(values), side), want)
    check(tw.searchsorted(tw.array(table), tw.array(values.T).T, side, sorter=order), want)


@with_tiny_limits
@pytest.mark.parametrize("length", [0, 1, 100_003])
def test_searchsorted_lengths(backend, length):
    table, values = np.sort(sample(length)), sample(50, seed=1)
    check(tw.searchsorted(tw.array(table[::-1])[::-1], values), np.searchsorted(table, values).astype(np.int32))


PAIRS = ["int32 float32", "uint32 float16", "int64 float32", "uint64 float32", "int64 uint64", "int8 uint64"]


@pytest.mark.parametrize("pair", [*PAIRS, "uint32 int8", "bool float32"])
def test_mixed_dtypes_are_compared_exactly(backend, pair):
    def numbers(dtype):
        large = [2.0**24, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 2.0**64] if dtype == "float32" else []
        values = np.concatenate([edge_values(dtype), np.array(large, dtype)])
        return np.sort(values[values == values])

    first, second = map(numbers, pair.split())
    for table, values in ((first, second), (second, first)):
        exact = table.astype(object)[:, None], values.astype(object)  # Python compares ints with floats exactly
        x, v = tw.array(table), tw.array(values)
        check(tw.searchsorted(x, v), np.less(*exact).sum(0, np.int32))
        check(tw.searchsorted(x, v, "right"), np.less_equal(*exact).sum(0, np.int32))
        check(tw.isin(v, x), np.equal(*exact).any(0))


@pytest.mark.parametrize("value", [3, 2.5, 1000, -(2**40), NAN, -INF, True, 3.0000000001])
def test_searching_integers_for_a_python_number(backend, value):
    table = np.int8([1, 3, 3, 7])
    check(tw.searchsorted(tw.array(table), value), np.int32(np.searchsorted(table, value)))


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("bins", [[0, 1, 1, 4], [4, 2.5, 0], [1], [2, 2], []])
def test_digitize(backend, bins, right):
    for array in (np.float32([[-INF, 0, 1, 2], [2.5, 4, INF, NAN]]), np.arange(-1, 6, dtype=np.int32)):
        want = np.digitize(array, bins, right).astype(np.int32)
        check(tw.digitize(tw.array(array), bins, right), want)
        check(tw.digitize(array, tw.array(bins), right), want)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(backend, name):
    check_gradients(__name__, name)


def test_second_derivatives(backend):
    tw.testing.check_grads(lambda x: tw.sort(x, 0) ** 3 + tw.top_k(x)[0] ** 2, [sample((3, 4))])


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.sort(x, 2), AxisError, "sort: axis 2"),
        (lambda x: tw.sort(x[0, 0]), AxisError, "sort: axis -1"),
        (lambda x: tw.argsort(x, kind="bubble"), ValueError, "argsort: kind 'bubble'"),
        (lambda x: tw.sort(x, kind="stable", stable=True), ValueError, "sort: kind='stable' and stable=True"),
        (lambda x: tw.partition(x, 3), ValueError, "partition: kth 3 .* length 3"),
        (lambda x: tw.argpartition(x, 0.5), TypeError, "argpartition: kth must be an integer"),
        (lambda x: tw.top_k(x, 4), ValueError, r"top_k: k \(4\)"),
        (lambda x: tw.searchsorted(x, 1), ValueError, r"searchsorted: a must have .*\(2, 3\)"),
        (lambda x: tw.searchsorted(x[0], 1, "middle"), ValueError, "searchsorted: side .*'middle'"),
        (lambda x: tw.searchsorted(x[0], 1, sorter=[0]), ValueError, r"searchsorted: sorter \(shape \(1,\)"),
        (lambda x: tw.searchsorted(x[0], 1, sorter=[0, 1, 3]), ValueError, "searchsorted: sorter must hold"),
        (lambda x: tw.digitize(x, [0, 2, 1]), ValueError, "digitize: bins must rise or fall"),
        (lambda x: tw.digitize(x, x), ValueError, r"digitize: bins must have .*\(2, 3\)"),
        (lambda x: tw.digitize(x * 1j, [1]), TypeError, "digitize: x must be real"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
