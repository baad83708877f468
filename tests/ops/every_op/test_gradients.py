"""Each kernel's rule, against finite differences to second order."""

import importlib

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import kernel_names
from tensorweft.engine.registry import GRADIENTS
from tests.support.against_jax import pull_back
from tests.support.helpers import INF, check, modules_with_gradient_cases, sample


def assigned(x, y):
    x = x * 1
    x[1:, ::2] = y * y
    x[0] *= x[1]
    return x * x


def through_a_view(x):
    inner = x[1:]
    inner += x[:-1] ** 3
    return x[::-1] * inner[0]


def positive(x):
    return abs(x) + 0.5


def quantized_linear(x, scales, offsets):
    values = tw.array(sample((3, 2, 2), "uint8"), device=x.device)
    return tw.nn.linear(x, tw.nn.QuantizedWeight(values, scales / 16, offsets)) ** 2


def attention_gradient(q, k, v):
    return tw.grad(lambda k: tw.sin(tw.nn.scaled_dot_product_attention(q, k, v)).sum())(k)


# name: (function, the shape of each argument)
CASES = {
    "discrete results": (lambda x: x * x * tw.gcd(x.argmax() + 1, x.argmin() + 1), (3, 4)),
    "add": (tw.add, (3, 1), (4,)),
    "subtract": (tw.subtract, (), (2, 3)),
    "multiply": (tw.multiply, (2, 1, 3), (4, 1)),
    "divide": (lambda a, b: a / positive(b), (2, 3), (3,)),
    "floor_divide": (lambda a, b: a * (a // b), (5,), (5,)),
    "mod": (lambda a, b: (a % b) ** 2, (5,), (5,)),
    "power": (lambda a, b: positive(a) ** b, (2, 3), (3,)),
    "scalar powers": (lambda x: x**2 + x**3 + 2**x + positive(x) ** -0.5, (4,)),
    "maximum": (lambda a, b: tw.maximum(a, b) ** 2, (2, 3), (3,)),
    "minimum": (lambda a, b: tw.minimum(a, b) ** 2, (2, 3), (3,)),
    "negative": (lambda x: -x * +x, (3,)),
    "exp": (tw.exp, (3,)),
    "log": (lambda x: tw.log(positive(x)), (3,)),
    "sqrt": (lambda x: tw.sqrt(positive(x)), (3,)),
    "tanh": (tw.tanh, (3,)),
    "sigmoid": (tw.sigmoid, (3,)),
    "where": (lambda a, b: tw.where(a > b, a * a, tw.exp(b)), (4, 1), (3,)),
    "cast": (lambda x: x.astype("int32").astype(x.dtype) * x, (3,)),
    "full": (lambda x: tw.full((2, 3), x) ** 2, (3,)),
    "array of tensors": (lambda x: tw.array([x[1] * x[0], x[0], 1]), (2,)),
    "to_device": (lambda x: (x.to_device("cpu") ** 3).to_device(x.device), (3,)),
    "reshape": (lambda x: x.T.reshape(-1) ** 2, (2, 3)),
    "transpose": (lambda x: x.transpose(1, 2, 0) ** 2, (2, 3, 4)),
    "broadcast_to": (lambda x: tw.broadcast_to(x, (2, 3, 4)) ** 2, (3, 1)),
    "concatenate": (lambda a, b: tw.concatenate([a, tw.ones_like(a), b, a], 1) ** 2, (2, 1), (2, 3)),
    "stack": (lambda a, b: tw.stack([a, b], -1) ** 2, (3,), (3,)),
    "slice": (lambda x: x[None, ::-2, 1] ** 2, (5, 3)),
    "assign": (assigned, (3, 4), (2,)),
    "write through a view": (through_a_view, (4,)),
    "take": (lambda x: tw.take(x, [[2, 0], [2, -1]], axis=1) ** 2, (2, 4, 3)),
    "take from a long table": (lambda x: tw.take(x, [7, 7, 30], axis=0) ** 2, (40, 2)),
    "sum": (lambda x: x.sum((0, 2)) ** 2, (2, 3, 4)),
    "mean": (lambda x: x.mean(1, keepdims=True) * x, (2, 3)),
    "max": (lambda x: x.max(0) ** 2, (3, 4)),
    "min": (lambda x: x.min() ** 2, (3, 4)),
    "prod": (lambda x: x.prod((0, 2)), (3, 2, 3)),
    "cumsum": (lambda x: x.cumsum(1) ** 2, (2, 4)),
    "matmul": (tw.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "matmul of a batch and a matrix": (tw.matmul, (2, 3, 4), (4, 2)),
    "matmul of vectors": (lambda a, b: a @ b @ a, (3,), (3, 3)),
    "dense_bincount": (lambda w: tw.dense_bincount([[0, 2, 2], [5, 1, -1]], w, 3) ** 2, (2, 3)),
    "ragged sum": (lambda x: tw.sparse.RaggedTensor(x, [0, 3, 3, 5]).sum(1) ** 2, (5, 2)),
    "ragged max": (lambda x: tw.sparse.RaggedTensor(x, [0, 3, 5]).max(1) ** 2, (5,)),
    "sparse product": (lambda x, b: tw.sparse.SparseTensor([[0, 1], [2, 0], [2, 3]], x, (3, 4)) @ b, (3,), (4, 5)),
    "relu": (lambda x: tw.nn.relu(x) ** 2, (6,)),
    "softmax": (lambda x: tw.nn.softmax(x, 0), (3, 2)),
    "log_softmax": (tw.nn.log_softmax, (2, 3)),
    "attention": (tw.nn.scaled_dot_product_attention, (2, 3, 4), (5, 4), (2, 5, 2), (3, 5)),
    "attention's gradient": (attention_gradient, (2, 3, 4), (5, 4), (2, 5, 4)),
    "conv": (lambda x, w: tw.nn.conv1d(x, w, stride=2, padding=1, groups=2) ** 2, (2, 4, 6), (2, 2, 3)),
    "max pool": (lambda x: tw.nn.max_pool1d(x, 3, 2, 1) ** 2, (2, 6)),
    "average pool": (lambda x: tw.nn.avg_pool1d(x, 3, 2, 1) ** 2, (2, 6)),
    "layer norm": (lambda x, w, b: tw.nn.layer_norm(x, 5, w, b), (2, 5), (5,), (5,)),
    "quantized linear": (quantized_linear, (2, 8), (3, 2), (3, 2)),
    "normal": (lambda mean, stddev: tw.random.normal(3, mean, stddev, mean.dtype, seed=0) ** 2, (), (3,)),
    "empty": (lambda a, b: (a @ b).sum() + a.prod(1).sum() + a.prod(0).sum() + a.cumsum(0).sum(), (2, 0), (0, 3)),
    "0-d reductions": (lambda x: x.sum() * x.max() * x.prod() * x.mean(), ()),
}


def arguments(shapes):
    return [tw.array(sample(shape, seed=seed)) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(backend, name):
    function, *shapes = CASES[name]
    tw.testing.check_grads(function, arguments(shapes), order=2)


@pytest.mark.completeness
def test_the_cases_reach_every_rule(gpu):
    modules = modules_with_gradient_cases()
    with tw.profile() as profile:
        for function, *shapes in CASES.values():
            tw.testing.check_grads(function, arguments(shapes), order=1)
        tw.set_backend("cpu")
        for module in modules:
            for name in importlib.import_module(module).GRADIENTS:
                pull_back(tw, module, name)
    built_in = GRADIENTS.keys() & kernel_names.SIGNATURES.keys()
    missed = built_in - set(profile.kernels) - {"StopGradient"}  # by design no finite difference agrees with it
    assert not missed, "Add a call of each to CASES, or to the table GRADIENTS in its family's tests."


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (tw.abs, [0, -2, 2], [0, -1, 1]),
        (tw.nn.relu, [0, -2, 2], [0, 0, 1]),
        (lambda x: tw.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (tw.max, [3, 1, 3], [0.5, 0, 0.5]),
        (tw.prod, [2, 0, 3], [0, 6, 0]),
        (tw.prod, [0, 0, 3], [0, 0, 0]),
        (tw.sigmoid, [-120, 0, 120], [0, 0.25, 0]),
        (tw.tanh, [-900, 0, 900], [0, 1, 0]),
        (tw.sqrt, [0, 4], [INF, 0.25]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: x**3, [0, -2], [0, 12]),
        (lambda x: 0**x, [1, 2], [0, 0]),
        (lambda x: tw.nn.log_softmax(x)[0], [0, -INF, 0], [0.5, 0, -0.5]),
    ],
)
def test_kinks_zeros_and_saturation(backend, function, x, want):
    check(tw.grad(lambda x: function(x).sum())(tw.array(x, "float32")), np.float32(want))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradient_has_its_arguments_dtype(backend, dtype):
    gradient = tw.grad(lambda x: (x * tw.array([2.0, 3.0])).sum() + x.sum(dtype="float32"))(tw.ones(2, dtype))
    assert (gradient.dtype, gradient.tolist()) == (dtype, [3, 4])


def test_check_grads_notices_a_wrong_gradient(cpu):
    with pytest.raises(AssertionError, match="derivative 1"):
        tw.testing.check_grads(lambda x: x * tw.stop_gradient(x), [2.0])
    with pytest.raises(AssertionError, match="shape"):
        tw.testing.assert_allclose(tw.ones(2), 1.0)
