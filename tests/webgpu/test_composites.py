"""In eager mode an activation is one dispatch, and so is its gradient."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tensorweft.plugin import register_vjp
from tests.support.helpers import check

X = np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 3, 4)
NAMES = (
    "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu sigmoid silu softplus "
    "softsign tanh"
)
ACTIVATIONS = {name: getattr(nn, name) for name in NAMES.split()} | {"gelu by tanh": lambda x: nn.gelu(x, "tanh")}


def dispatches(function, *arguments):
    with tw.profile(timed=False) as profile:
        function(*arguments)
    return profile.dispatches


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_one_dispatch_each_way(gpu, name):
    x = tw.array(X, "float16")
    y, pullback = tw.vjp(ACTIVATIONS[name], x)
    assert (dispatches(ACTIVATIONS[name], x), dispatches(pullback, y)) == (1, 1)


def test_a_new_number_is_not_traced_again(gpu):
    x = tw.array(X)
    nn.leaky_relu(x, 0.5)
    known = list(x._value.backend._composites)
    for slope in (0.25, 2, np.float32(-1), tw.array(4.0), np.array(0.125, "float32")):
        check(nn.leaky_relu(x, slope), np.where(X > 0, X, X * np.float32(float(slope))))
    assert list(x._value.backend._composites) == known


def test_the_tape_keeps_only_the_input(gpu):
    x = tw.array(np.ones(4096, np.float32))
    before = tw.memory().live_bytes
    y, pullback = tw.vjp(nn.gelu, x)
    assert tw.memory().live_bytes - before == y.nbytes
    x[...] = 0
    check(pullback(tw.ones_like(y))[0], np.full(4096, 1.0833155, np.float32), rtol=1e-6)


def test_transforms_compose(gpu):
    s = 1 / (1 + np.exp(-X))
    first, second = s * (1 + X * (1 - s)), s * (1 - s) * (2 + X * (1 - 2 * s))
    x, ones, slope = tw.array(X), tw.ones(X.shape), tw.grad(lambda x: nn.silu(x).sum())
    for actual, expected in [
        (tw.jvp(nn.silu, (x,), (ones,))[1], first),
        (tw.vmap(slope, 1, 1)(x), first),
        (tw.grad(lambda x: tw.vmap(nn.silu)(x).sum())(x), first),
        (tw.jit(tw.vjp(nn.silu, x)[1])(ones)[0], first),
        (tw.grad(lambda x: slope(x).sum())(x), second),
        (tw.jvp(slope, (x,), (ones,))[1], second),
    ]:
        check(actual, expected, rtol=1e-5, atol=1e-6)


def test_a_plugins_gradient_rule_may_read_its_inputs(gpu):
    x, gradient = tw.zeros(3), tw.grad(lambda x: nn.silu(x + 1).sum())
    gradient(x)

    @register_vjp("Sigmoid", override=True)
    def rule(y, needed, /, x):
        return {"x": lambda dy: dy * float(x.sum())}

    check(gradient(x), np.full(3, 1 / (1 + np.exp(-1)) + 3, np.float32), rtol=1e-6)
