import numpy as np
import pytest
from helpers import EPSILON, check, rounded, sample, widened

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("backend")


def bincount(x, weights, size):
    if x.ndim == 2:
        return np.stack([bincount(row, None if weights is None else weights[i], size) for i, row in enumerate(x)])
    inside = (x >= 0) & (x < size)
    return np.bincount(x[inside].astype(int), None if weights is None else widened(weights)[inside], size)


@pytest.mark.parametrize("size", [1, 9, 300])
@pytest.mark.parametrize("shape", [(1,), (2000,), (5, 40)])
@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8", "int64"])
def test_counts(dtype, shape, size):
    x = np.random.default_rng(0).integers(-3, 12, shape).astype(dtype)
    check(tw.dense_bincount(x, None, size), bincount(x, None, size).astype(np.int32))
    check(tw.dense_bincount(x, [], size, binary_output=True), (bincount(x, None, size) > 0).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int16"])
def test_weights(dtype):
    x, weights = np.random.default_rng(0).integers(-3, 12, (3, 50)), sample((3, 50), dtype)
    want = bincount(x, weights, 9)
    check(
        tw.dense_bincount(x, weights, 9),
        rounded(want if "float" in dtype else want.astype(int), dtype),
        EPSILON.get(dtype, 0),
    )


def test_binary_output_ignores_the_weights():
    check(tw.dense_bincount([0, 2, 2], [0.0, 5.0, -5.0], 3, binary_output=True), np.float32([1, 0, 1]))


def test_values_that_wrap_in_32_bits_are_ignored():
    assert tw.dense_bincount(np.int64([2**32, 1 - 2**32, 1]), None, 2).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("x", "size", "want"), [([], 2, [0, 0]), ([1], 0, []), ([[], []], 1, [[0], [0]]), ([[1]], 0, [[]]), (1, 2, [0, 1])]
)
def test_little(x, size, want):
    check(tw.dense_bincount(x, None, size), np.int32(want))
