import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import NAN, check, check_mistake, sample


def test_dropout(backend):
    x = tw.full(1000, 3.0)
    y, back = tw.vjp(lambda x: tw.nn.dropout(x, 0.25, key=7), x)
    assert set(y.tolist()) == {0, 4}
    assert 200 < (y == 0).sum().item() < 300
    check(back(x)[0], y.numpy())
    check(tw.nn.dropout(x, 0.25, key=7), y.numpy())
    check(tw.nn.dropout(x, training=False), x.numpy())
    check(tw.nn.dropout([NAN, 1], 1), np.float32([0, 0]))


def test_dropout_draws_afresh_under_jit(backend):
    x, draws = tw.ones(64), []
    for function in (tw.nn.dropout, tw.jit(tw.nn.dropout)):
        tw.random.seed(3)
        draws.append([function(x, 0.5).tolist() for _ in range(2)])
    assert draws[0] == draws[1]
    assert draws[0][0] != draws[0][1]


def test_one_hot(backend):
    check(tw.nn.one_hot([[2], [0]]), np.eye(3, dtype=np.int32)[[[2], [0]]])
    check(tw.nn.one_hot(np.uint8([1, 255]), 300, dtype="float16"), np.eye(300, dtype=np.float16)[[1, 255]])
    check(tw.nn.one_hot(tw.array([1, -1, 2]), 2, mode="fill"), np.int32([[0, 1], [0, 0], [0, 0]]))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("size", [8, 4])
def test_rotary_embedding_multiplies_complex_numbers(backend, interleaved, size):
    x, positions = sample((2, 3, 5, 8)), np.int32([[[0, 1, 2, 3, 4]], [[9, 7, 30, 2, 0]]])
    real, imaginary = (slice(0, size, 2), slice(1, size, 2)) if interleaved else np.s_[: size // 2, size // 2 : size]
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(
        1j * positions[..., None] * 100 ** (-np.arange(0, size, 2) / size)
    )
    want = x.copy()
    want[..., real], want[..., imaginary] = turned.real, turned.imag

    def function(x, positions=None):
        return tw.nn.rotary_embedding(x, positions, 100, interleaved=interleaved, rotary_size=size)

    check(tw.jit(function)(tw.array(x), tw.array(positions)), want, atol=5e-6)
    check(function(x[0]), want[0], atol=5e-6)


def test_queries_and_keys_share_their_angles(gpu):
    q, k, positions = tw.ones((1, 9, 4, 64)), tw.ones((1, 3, 4, 64)), tw.array([3, 4, 5, 6])
    with tw.profile() as profile:
        tw.jit(lambda *xs: [tw.nn.rotary_embedding(x, positions) for x in xs])(q, k)
    assert profile.dispatches <= 4


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.dropout(x, 1.5), ValueError, "dropout: p .*1.5"),
        (lambda x: tw.nn.one_hot([3], 3), IndexError, "one_hot: index 3 is out of range"),
        (lambda x: tw.nn.one_hot(x, 3), TypeError, "one_hot: indices .*float32"),
        (lambda x: tw.nn.rotary_embedding(x), ValueError, "rotary_embedding: the 3 elements"),
        (lambda x: tw.nn.rotary_embedding(x.T, [0, 1]), ValueError, r"rotary_embedding: positions \(shape \(2,\)\)"),
        (lambda x: tw.nn.rotary_embedding(x.T, frequencies=x), ValueError, "rotary_embedding: frequencies"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
