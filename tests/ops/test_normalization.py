import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import (
    check,
    check_mistake,
    in_software_class,
    on_host,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)


def case(function, *shapes):
    return function, *(sample(shape, seed=seed) for seed, shape in enumerate(shapes))


MEAN, VARIANCE = sample(3, seed=5), np.float32([0.5, 1, 2])


def evaluated(nn, x, *parameters):
    return nn.batch_norm(x, *(each if nn is tw.nn else x.new_tensor(each) for each in (MEAN, VARIANCE)), *parameters)


LIKE_TORCH = {
    "layer": case(lambda nn, x, w, b: nn.layer_norm(x, (70,), w, b), (2, 3, 70), 70, 70),
    "layer of two axes": case(lambda nn, x, b: nn.layer_norm(x, (3, 4), None, b, 0.5), (2, 3, 4), (3, 4)),
    "rms": case(lambda nn, x, w: nn.rms_norm(x, (9,), w), (70, 9), 9),
    "group": case(lambda nn, x, w, b: nn.group_norm(x, 2, w, b), (2, 6, 3, 2), 6, 6),
    "batch": case(lambda nn, x, w, b: nn.batch_norm(x, None, None, w, b, True), (4, 3, 2, 5), 3, 3),
    "batch, evaluated": case(evaluated, (4, 3, 2), 3, 3),
    "local response": case(lambda nn, x: nn.local_response_norm(x, 4, 0.5, 0.6, 2.0), (2, 6, 2, 3)),
    "normalize": case(lambda nn, x: nn.normalize(x) + nn.normalize(x, 1, 0), (3, 5)),
}


@in_software_class
@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name, atol=1e-5)


@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
def test_under_transforms(backend, transform):
    check_like_torch(__name__, "layer", atol=1e-5, transform=transform)


def standardized(x):
    x = widened(x)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@with_tiny_limits
@in_software_class
def test_views(backend):
    for x, array in strided_views(sample((70, 50))):
        check(tw.nn.layer_norm(x, x.shape[-1]), np.float32(standardized(array)), atol=2e-6)


@pytest.mark.parametrize("length", [16384, 70_000])
def test_long_rows_far_from_zero(gpu, length):
    x = sample((2, length)) + 1000
    check(tw.nn.layer_norm(x, length), np.float32(standardized(x)), atol=1e-4)


def test_half_floats_do_not_overflow(backend):
    x = sample((3, 40), "float16") * 1000
    check(tw.nn.layer_norm(x, 40), rounded(standardized(x), "float16"), rtol=2**-10)


def test_one_dispatch_with_narrow_weights(gpu):
    x, weight = tw.array(sample((2, 5, 384))), tw.array(sample(384, "bfloat16"))
    for norm in (tw.nn.layer_norm, tw.nn.rms_norm):
        with tw.profile() as profile:
            y = tw.jit(lambda x, norm=norm: norm(x, 384, weight))(x)
        assert (profile.dispatches, y.dtype) == (1, "float32")


@on_host
def torchs_statistics(batches):
    import torch

    mean, variance = torch.zeros(3), torch.ones(3)
    for x in batches:
        torch.nn.functional.batch_norm(torch.tensor(x), mean, variance, training=True, momentum=0.25)
    return np.array(mean.numpy()), np.array(variance.numpy())


@pytest.mark.parametrize("transform", [lambda f: f, tw.grad, tw.jit, lambda f: tw.jit(tw.grad(f))])
def test_running_statistics(backend, transform):
    running, batches = (tw.zeros(3), tw.ones(3)), sample((3, 4, 3, 2)) * 2 + 1
    step = transform(lambda x: (tw.nn.batch_norm(x, *running, training=True, momentum=0.25) ** 3).sum())
    for x in batches:
        step(tw.array(x))
    for got, want in zip(running, torchs_statistics(batches), strict=True):
        check(got, want, rtol=1e-5)


def test_nothing_to_normalize(backend):
    mean = tw.zeros(3)
    for y in (
        tw.nn.batch_norm(x := tw.zeros((0, 3)), mean, None, training=True),
        tw.nn.layer_norm(x, 3),
        tw.nn.group_norm(x, 3),
        tw.nn.local_response_norm(x, 2),
    ):
        check(y, np.zeros((0, 3), np.float32))
    check(mean, np.zeros(3, np.float32))
    check(tw.grad(lambda x: tw.nn.normalize(x, eps=0.5).sum())(tw.zeros((1, 2))), np.float32([[2, 2]]))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.layer_norm(x, 2), ValueError, r"layer_norm: normalized_shape \(2,\)"),
        (lambda x: tw.nn.layer_norm(x, 3, x), ValueError, r"layer_norm: weight must have shape \(3,\)"),
        (lambda x: tw.nn.rms_norm(x, 3, eps="small"), TypeError, "rms_norm: eps"),
        (lambda x: tw.nn.group_norm(x, 2), ValueError, r"group_norm: num_groups \(2\)"),
        (lambda x: tw.nn.batch_norm(x, None, None), ValueError, "batch_norm: running_mean"),
        (lambda x: tw.nn.batch_norm(x[:1], None, None, training=True), ValueError, "batch_norm: training needs"),
        (lambda x: tw.nn.batch_norm(x, np.zeros(3), None, training=True), TypeError, "batch_norm: training writes"),
        (lambda x: tw.nn.local_response_norm(x, 0), ValueError, "local_response_norm: size"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
