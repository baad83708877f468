"""The kernel that GPUs use for a few vectors times a matrix, against NumPy in float64."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tests.support.helpers import INF, NAN, check, rounded, sample

with_tiny_limits = pytest.mark.also_on("webgpu-tiny")


def check_product(got, a, b):
    a, b = rounded(a, "float64"), rounded(b, "float64")
    assert got.shape == (a @ b).shape
    assert (abs(got.numpy() - a @ b) <= 1e-6 * (abs(a) @ abs(b))).all()


@with_tiny_limits
@pytest.mark.parametrize(("rows", "size_k", "columns"), [(1, 260, 20), (1, 129, 7), (6, 1100, 36)])
def test_either_order_in_memory(gpu, rows, size_k, columns):
    a, b = sample((2, rows, size_k)), sample((2, size_k, columns), seed=1)
    check_product(tw.array(a) @ tw.array(b), a, b)
    check_product(tw.array(a) @ tw.array(b[0].T).T, a, b[0])


@with_tiny_limits
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_matrices_of_16_bits(gpu, dtype):
    x, weight = sample((1, 520)), sample((40, 520), dtype, seed=1)
    product = tw.jit(lambda x, w: x @ w.astype("float32"))
    check_product(nn.linear(x, tw.array(weight, dtype)), x, weight.T)
    check_product(product(x, tw.array(weight.T, dtype)), x, weight.T)
    check_product(nn.linear(x[:, 1:], tw.array(weight, dtype)[:, 1:]), x[:, 1:], weight[:, 1:].T)


@with_tiny_limits
@pytest.mark.parametrize(("bits", "block", "rows"), [(4, 32, 1), (4, 8, 1), (8, 32, 3), (4, 128, 5)])
def test_quantized_matrices(gpu, bits, block, rows):
    x, weight = sample((rows, 1152)), nn.quantize(tw.array(sample((13, 1152), seed=1), device="cpu"), bits, block)
    values, scales, offsets = (each.numpy() for each in weight)
    levels = values if bits == 8 else np.stack([values & 15, values >> 4], -1).reshape(13, -1, block)
    want = (levels * scales[..., None].astype(float) + offsets[..., None]).reshape(13, -1)
    check_product(nn.linear(x, nn.QuantizedWeight(*map(tw.array, (values, scales, offsets)))), x, want.T)


def test_what_lies_beside_the_operands_counts_for_nothing(gpu):
    a, b = sample((2, 140)), sample((12, 140), seed=1)
    a[1], a[:, 132:], b[:, 132:], b[9:], b[3, 0] = NAN, NAN, NAN, NAN, INF
    want = rounded(a[:1, :132].astype(float) @ b[:9, :132].T, "float32")
    check(tw.array(a)[:1, :132] @ tw.array(b)[:9, :132].T, want, atol=1e-4)
    check(tw.array(a)[:1, :132] @ tw.array(b.T)[:132, :9], want, atol=1e-4)


def test_a_long_k_with_few_outputs_is_split(gpu):
    a, b = sample((1, 20_001)), sample((20_001, 2), seed=1)
    check_product(tw.array(a) @ tw.array(b), a, b)
    check_product(tw.jit(lambda a, b: -(a @ b))(a, b), -a, b)
