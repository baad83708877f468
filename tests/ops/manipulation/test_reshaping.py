import itertools

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import GPU_DTYPES, ONE_OF_EACH_SIZE, check, sample, strided_views, with_tiny_limits

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("shape", [-1, (2, -1), (-1, 3, 1), (1, 3, 2, -1), (3, -1, 2)])
def test_reshape(shape):
    for x, array in strided_views(sample((4, 7, 6), "int16"))[:3] + strided_views(sample((4, 9, 6), "int16"))[4:]:
        check(tw.reshape(x, shape) + 0, array.reshape(shape))


@pytest.mark.parametrize(("old", "new"), [((), (1, 1)), ((1, 1), ()), ((0, 3), (3, 0)), ((2, 0), (-1,))])
def test_reshape_of_little(old, new):
    check(tw.array(sample(old)).reshape(new), sample(old).reshape(new))


@with_tiny_limits
@pytest.mark.parametrize("axes", [None, (0, 1, 2), (1, 2, 0), (-1, 0, 1)])
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_transpose(dtype, axes):
    array = sample((9, 14, 23), dtype)
    check(tw.transpose(array, axes), np.transpose(array, axes))
    check(tw.transpose(array, axes).copy(), np.transpose(array, axes))


def test_method_spellings():
    x = tw.zeros((2, 3, 4))
    assert x.reshape(6, 4).shape == x.reshape([6, 4]).shape == x.reshape(np.array([6, 4])).shape == (6, 4)
    assert x.transpose(0, 2, 1).shape == x.transpose((0, 2, 1)).shape == x.mT.shape == (2, 4, 3)


@pytest.mark.parametrize(("old", "new"), [((), (2, 3)), ((3, 1), (2, 3, 5)), ((1,), (0,)), ((), ())])
def test_broadcast_to(old, new):
    check(tw.broadcast_to(sample(old), new), np.broadcast_to(sample(old), new))


@with_tiny_limits
@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_concatenate(dtype, axis):
    arrays = [np.moveaxis(sample((length, 3, 5), dtype, length), 0, axis or 0) for length in (1, 0, 4, 70, 2)]
    check(tw.concatenate([tw.array(array) for array in arrays], axis), np.concatenate(arrays, axis))


@with_tiny_limits
def test_more_inputs_than_bindings():
    arrays = [sample((2, n + 1), seed=n) for n in range(48)]
    check(tw.concatenate(arrays, axis=1), np.concatenate(arrays, axis=1))


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((3,), -1), ((2, 3), 1), ((0, 2), 2)])
def test_stack(shape, axis):
    arrays = [sample(shape, seed=seed) for seed in range(3)]
    check(tw.stack(map(tw.array, arrays), axis), np.stack(arrays, axis))


def test_joining_promotes():
    check(tw.concatenate([tw.array([1], "int8"), tw.array([0.5], "float16")]), np.float16([1, 0.5]))
    check(tw.stack([tw.array(1, "int8"), 2]), np.int8([1, 2]))


@pytest.mark.parametrize("backend", ["webgpu"], indirect=True)
@pytest.mark.parametrize("shape", [(701, 403), (129, 2050), (3, 333, 301)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_large_transposing_copy_goes_by_tiles(backend, dtype, shape):
    array = sample(shape, dtype)
    x = tw.array(array)
    check(x.mT.copy(), array.mT)
    check(tw.concatenate([x.T[:1], x.T]), np.concatenate([array.T[:1], array.T]))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_parts_of_a_buffer_at_every_alignment(backend, dtype):
    source = sample(16, dtype, 1)
    for start, origin, length in itertools.product(range(5), range(4), (1, 2, 4, 9)):
        array = sample(14, dtype)
        x = tw.array(array)
        x[start : start + length] = tw.array(source)[origin : origin + length]
        array[start : start + length] = source[origin : origin + length]
        check(x, array)
