import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import (
    check,
    check_mistake,
    in_every_class,
    rounded,
    run_python,
    sample,
    widened,
    with_tiny_limits,
)

INDICES = np.int32([[3, 0, 3], [1, 4, 1]])
LIKE_TORCH = {
    "linear": (lambda nn, *xs: nn.linear(*xs), sample((2, 3, 5)), sample((4, 5), seed=1), sample((4,), seed=2)),
    "linear of a vector": (lambda nn, *xs: nn.linear(*xs), sample((5,)), sample((4, 5), seed=1)),
    "embedding": (lambda nn, *xs: nn.embedding(*xs), INDICES, sample((5, 4))),
    "embedding with padding": (lambda nn, *xs: nn.embedding(*xs, -2), INDICES, sample((5, 4))),
}


@pytest.mark.parametrize("transform", [lambda f: f, tw.jit, as_one_of_two], ids=["eager", "jit", "vmap"])
@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name, transform):
    check_like_torch(__name__, name, transform=transform)


def matrix_of(quantized):
    values, scales, offsets = (widened(each) for each in quantized)
    if quantized.values.dtype == "uint8":
        values = np.stack([values % 16, values // 16], -1).reshape(*scales.shape, -1)
    return (values * scales[..., None] + offsets[..., None]).reshape(len(values), -1).astype(np.float32)


def stored(form, shape):
    """A weight, and the matrix that it stands for."""
    if isinstance(form, str):
        return tw.array(sample(shape, seed=1), form), widened(rounded(sample(shape, seed=1), form)).astype(np.float32)
    weight = tw.nn.quantize(tw.array(sample(shape, seed=1), "float16"), form, 16)
    return weight, matrix_of(weight)


FORMS = ["float16", "bfloat16", 8, 4]


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 37, 640), (70, 67, 64)])
def test_narrow_weights(backend, form, shape):
    x, (weight, matrix), bias = sample(shape[::2]), stored(form, shape[1:]), sample(shape[1:2])
    for function in (tw.nn.linear, tw.jit(tw.nn.linear)):
        check(function(tw.array(x), weight, bias), x @ matrix.T + bias, 1e-5, 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_narrow_weights_under_transforms(backend, form):
    x, (weight, matrix) = sample((2, 3, 32)), stored(form, (5, 32))
    gradient = tw.vmap(tw.grad(lambda x: (tw.nn.linear(x, weight) ** 2).sum()))(tw.array(x))
    check(gradient, 2 * x @ matrix.T @ matrix, 1e-5, 1e-4)
    both = tw.stack([weight] * 2) if isinstance(form, str) else type(weight)(*(tw.stack([w] * 2) for w in weight))
    check(tw.vmap(tw.nn.linear)(tw.array(x), both), x @ matrix.T, 1e-5, 1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_narrow_weights_are_not_copied(gpu, form):
    (weight, _), x = stored(form, (64, 128)), tw.ones((1, 128))  # too short for the contraction to be split
    with tw.profile() as profile:
        tw.jit(lambda x: tw.nn.relu(tw.nn.linear(x, weight, 1.0)))(x)
        tw.nn.linear(x, weight)
    assert profile.dispatches == 2


@pytest.mark.parametrize("bits", [8, 4])
def test_quantizing_beats_rounding_within_the_range(backend, bits):
    matrix = np.random.default_rng(0).normal(size=(16, 128)).astype(np.float32)
    matrix[0] = 3
    weight, blocks = tw.nn.quantize(matrix, bits), matrix[1:].reshape(-1, 32)
    step, low = np.ptp(blocks, 1, keepdims=True) / (2**bits - 1), blocks.min(1, keepdims=True)
    plain = np.rint((blocks - low) / step) * step + low
    assert (weight.shape, weight.values.nbytes) == (matrix.shape, matrix.size * bits // 8)
    assert np.linalg.norm(matrix_of(weight) - matrix) < np.linalg.norm(plain - blocks)
    check(tw.nn.dequantize(weight), matrix_of(weight), atol=1e-6)
    check(tw.nn.embedding(INDICES, weight), matrix_of(weight)[INDICES], atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.linear(x, x.T), ValueError, r"linear: weight \(shape \(3, 2\)\)"),
        (lambda x: tw.nn.linear(x, x, x[0]), ValueError, r"linear: bias \(shape \(3,\)\)"),
        (lambda x: tw.nn.linear(x, tw.nn.QuantizedWeight(x, x, x)), ValueError, "linear: a QuantizedWeight"),
        (lambda x: tw.nn.embedding([0], x, 2), IndexError, "embedding: padding_idx 2"),
        (lambda x: tw.nn.embedding(x, x), TypeError, "embedding: .*float32"),
        (lambda x: tw.nn.quantize(x, 3), ValueError, "quantize: bits cannot be 3"),
        (lambda x: tw.nn.quantize(x), ValueError, r"quantize: block_size \(32\).*\(2, 3\)"),
        (lambda x: tw.nn.dequantize(x), TypeError, "dequantize: weight must be a QuantizedWeight"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


@pytest.mark.parametrize(("backend", "dtype"), [("cpu", "bfloat16"), ("webgpu", "float64")], indirect=["backend"])
def test_the_first_decomposed_call_of_a_process_may_be_in_a_dtype_that_the_backend_lacks(backend, dtype):
    code = f"""
        import tensorweft as tw
        tw.set_fallback("allow")
        print(tw.nn.linear(tw.ones((1, 4), "{dtype}"), tw.ones((2, 4), "{dtype}")).tolist())
    """
    assert run_python(code, TENSORWEFT_BACKEND=backend) == "[[4.0, 4.0]]"
