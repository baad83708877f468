import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import (
    check,
    check_mistake,
    in_every_class,
    on_host,
    rounded,
    sample,
    widened,
    with_tiny_limits,
)

attend = tw.nn.scaled_dot_product_attention


def case(q, k, v, *mask, **options):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate([q, k, v])]
    return lambda nn, *xs: nn.scaled_dot_product_attention(*xs, **options), *arrays, *mask


SPARSE = sample((2, 1, 5, 7), seed=3) > 0
SPARSE[0, 0, 1] = False
BANDED = np.abs(np.arange(140)[:, None] - np.arange(140)) < 9  # it hides whole tiles
LIKE_TORCH = {
    "plain": case((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)),
    "odd sizes": case((5, 3), (7, 3), (7, 5), scale=-0.7),
    "causal": case((2, 6, 4), (2, 9, 4), (2, 9, 4), is_causal=True),
    "boolean mask with an empty row": case((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4), SPARSE),
    "added mask": case((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4), np.where(SPARSE, sample((5, 7)), np.float32(-np.inf))),
    "mask of keys": case((2, 5, 4), (2, 7, 4), (2, 7, 4), sample((2, 1, 7))),
    "grouped heads": case((2, 6, 5, 4), (2, 2, 7, 4), (2, 2, 7, 4), sample((6, 5, 7)), enable_gqa=True),
    "broadcast": case((2, 1, 5, 4), (3, 7, 4), (1, 7, 4)),
    "keys in parts": case((1, 2, 4), (1, 150, 4), (1, 150, 6), sample((2, 150)) > -1),
    "many queries": case((4, 131, 4), (4, 20, 4), (4, 20, 4), is_causal=True),
    "wide heads": case((2, 140), (3, 140), (3, 136)),
    "several tiles": case((3, 140, 4), (1, 140, 4), (1, 140, 4), BANDED),
    "split keys": case((2, 9, 4), (1, 300, 4), (1, 300, 4)),
}


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name, atol=1e-5)


@in_every_class
@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
@pytest.mark.parametrize("name", ["causal", "grouped heads", "keys in parts"])
def test_under_transforms(backend, name, transform):
    check_like_torch(__name__, name, atol=1e-5, transform=transform)


def plainly(q, k, v, visible=True):
    weights = np.exp(widened(q) @ widened(k).mT / q.shape[-1] ** 0.5) * visible
    return weights @ widened(v) / np.maximum(weights.sum(-1, keepdims=True), 1e-30)


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("keys", [9, 200])
def test_key_lengths(backend, keys, dtype):
    q, k, v = (sample((3, length, 4), dtype, seed) for seed, length in enumerate([4, keys, keys]))
    lengths = np.int32([[0], [keys - 3], [keys + 5]]) + np.int32([-1, 0, 1, 2])
    got = attend(*(tw.array(x, dtype) for x in (q, k, v)), key_lengths=lengths)
    want = plainly(q, k, v, np.arange(keys) < lengths[..., None])
    check(got, rounded(want, dtype), 2 * tw.finfo(dtype).eps, 1e-6)


def plain_gradients(q, k, v, dy, visible=True):
    q, k, v, dy = map(widened, (q, k, v, dy))
    weights = plainly(q, k, np.eye(k.shape[-2]), visible)
    slopes = weights * (dy @ v.mT - (dy * (weights @ v)).sum(-1, keepdims=True)) / q.shape[-1] ** 0.5
    return slopes @ k, slopes.mT @ q, weights.mT @ dy


@pytest.mark.parametrize(
    ("queries", "size", "dtype"), [(1, 64, "float16"), (2, 84, "bfloat16"), (1, 256, "float16"), (9, 132, "float16")]
)
def test_a_16_bit_cache_is_read_in_place(gpu, queries, size, dtype):
    """It lies token by token, and what is beyond the lengths was never written."""
    q, cache = sample((6, queries, size)), sample((2, 310, 2, size), dtype, seed=1)
    lengths, shown = 280 + np.arange(queries, dtype=np.int32), np.arange(300) // 70 != 1
    k, v = np.repeat(cache[:, 5:305].swapaxes(1, 2), 3, 1)
    want = plainly(q, k, v, shown & (np.arange(300) < lengths[:, None]))
    cache = tw.array(cache, dtype)
    cache[:, 5 + int(lengths[-1]) :] = np.nan
    q, shown, lengths, (k, v) = *map(tw.array, (q, shown, lengths)), cache[:, 5:305].swapaxes(1, 2)
    with tw.profile() as profile:
        got = attend(q, k, v, shown, enable_gqa=True, key_lengths=lengths)
    check(got, np.float32(want), 1e-5, 1e-6)
    assert profile.dispatches == 2


@pytest.mark.parametrize(("size", "dtype"), [(80, "float16"), (260, "bfloat16")])
def test_fused_gradient(gpu, size, dtype):
    arrays = [sample((length, size), dtype, seed) for seed, length in enumerate([70, 66, 66, 70])]
    *inputs, dy = (tw.array(x, dtype) for x in arrays)
    with tw.profile() as profile:
        found = tw.vjp(lambda *xs: attend(*xs, is_causal=True), *inputs)[1](dy)
    assert profile.dispatches <= 10
    for got, want in zip(found, plain_gradients(*arrays, np.tri(70, 66)), strict=True):
        check(got, rounded(want, dtype), 2 * tw.finfo(dtype).eps, 2 * tw.finfo(dtype).eps)


def test_long_sequences_go_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr("tensorweft.kernels.webgpu.families.attention.kernels._MOST_SUMMED", 64)
    monkeypatch.setattr("tensorweft.kernels.webgpu.families.attention.kernels._MOST_PARTIALS", 1)
    *inputs, dy = (sample((2, 150, 4), seed=seed) for seed in range(4))
    y, back = tw.vjp(lambda *xs: attend(*xs, is_causal=True), *map(tw.array, inputs))
    wanted = plainly(*inputs, np.tri(150)), *plain_gradients(*inputs, dy, np.tri(150))
    for got, want in zip((y, *back(tw.array(dy))), wanted, strict=True):
        check(got, np.float32(want), 1e-5, 1e-5)


def test_the_gradient_of_a_row_that_is_masked_by_the_lowest_float(backend):
    """Its scores all round to that float, beside which a log-sum-exp would lose the number of keys."""
    q, k, v = (sample((5, 4), seed=seed) for seed in range(3))
    mask = np.full((5, 5), np.finfo(np.float32).min)
    check(tw.grad(lambda v: attend(q, k, v, mask).sum())(tw.array(v)), np.ones_like(v), 1e-6)


SMALL = [sample(shape, seed=seed) for seed, shape in enumerate([(2, 5, 4), (1, 7, 4), (1, 7, 4), (5, 7)])]


@on_host
def torchs_second_derivatives():
    import torch

    q, k, v, mask = xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in SMALL]
    y = (q @ k.mT / 2 + mask).softmax(-1) @ v
    slopes = torch.autograd.grad((y**2).sum(), xs[:3], create_graph=True)
    return [each.float().numpy() for each in torch.autograd.grad(sum((x**2).sum() for x in slopes), xs)]


def test_second_derivatives(backend):
    def penalty(*xs):
        slopes = tw.grad(lambda *xs: (attend(*xs) ** 2).sum(), (0, 1, 2))(*xs)
        return sum((x**2).sum() for x in slopes)

    for got, want in zip(
        tw.grad(penalty, (0, 1, 2, 3))(*map(tw.array, SMALL)), torchs_second_derivatives(), strict=True
    ):
        check(got, want, 1e-4, 1e-4)


def test_tangents(backend):
    *inputs, _ = map(widened, SMALL)
    tangents = [sample(x.shape, seed=9) for x in inputs]
    ahead, behind = (
        plainly(*(x + step * widened(dx) for x, dx in zip(inputs, tangents, strict=True))) for step in (1e-6, -1e-6)
    )
    _, got = tw.jvp(attend, [tw.array(x) for x in SMALL[:3]], list(map(tw.array, tangents)))
    check(got, np.float32((ahead - behind) / 2e-6), 1e-4, 1e-5)


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("keys", [3, 300])
def test_special_scores(backend, keys, copies):
    mask = np.zeros((5, keys), np.float32)
    mask[0, 1], mask[1, 1], mask[2, 1], mask[3], mask[4] = np.nan, np.inf, 1e30, np.finfo(np.float32).min, -np.inf
    v = sample((keys, 4))
    want = np.float32([[np.nan] * 4, [np.nan] * 4, v[1], v.mean(0), [0] * 4])
    check(attend(tw.zeros((copies, 5, 4)), v, v, mask), np.stack([want] * copies), 1e-5, 1e-6)


def test_each_cotangent_gets_its_own_gradients(backend):
    q, k, v, dy = (tw.array(sample((3, 4), seed=seed)) for seed in range(4))
    _, back = tw.vjp(lambda k, v: attend(q, k, v), k, v)
    for once, twice in zip(back(dy), back(2 * dy), strict=True):
        check(twice, 2 * once.numpy())


@pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
def test_memory_is_linear(fresh_gpu, transform, monkeypatch):
    monkeypatch.setattr("tensorweft.ops.attention._SCORES_AT_ONCE", 2**15)
    x = sample((768, 4))
    y, gradient = transform(tw.value_and_grad(lambda v: attend(x, x, v, is_causal=True).sum()))(tw.array(x))
    visible = np.tri(len(x))
    check(y, np.float32(plainly(x, x, x, visible).sum()), 1e-4)
    check(gradient[:, 0], np.float32(plainly(x, x, np.eye(len(x)), visible).sum(0)), 1e-4)
    assert tw.memory().peak_bytes < 4 * len(x) ** 2 / 2


def test_heads_come_back_side_by_side_in_one_dispatch(gpu):
    heads = tw.array(sample((2, 5, 3, 8))).transpose(0, 2, 1, 3)
    with tw.profile() as profile:
        attend(heads, heads, heads).transpose(0, 2, 1, 3).reshape(2, 5, 24)
    assert profile.dispatches == 1


def test_dropout_drops_weights_and_scales_the_rest(backend):
    weights = attend(tw.zeros((50, 1)), tw.zeros((40, 1)), tw.eye(40), dropout_p=0.25).numpy()
    assert np.allclose(weights[weights != 0], 1 / 30)
    assert abs((weights == 0).mean() - 0.25) < 0.05


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: attend(x[0], x, x), ValueError, "query must have 2 or more axes"),
        (lambda x: attend(x, x.T, x), ValueError, r"key \(shape \(3, 2\)\)"),
        (lambda x: attend(tw.stack([x] * 4), tw.stack([x] * 2), x), ValueError, "enable_gqa"),
        (lambda x: attend(tw.stack([x] * 3), *[tw.stack([x] * 2)] * 2, enable_gqa=True), ValueError, "divide"),
        (lambda x: attend(x, x, x, x), ValueError, r"attn_mask \(shape \(2, 3\)\)"),
        (lambda x: attend(x, x, x, [1, 0]), TypeError, "attn_mask must be boolean or floating"),
        (lambda x: attend(x, x, x, key_lengths=1.5), TypeError, "key_lengths must be of an integer"),
        (lambda x: attend(x, x, x, dropout_p=2), ValueError, "dropout_p must be from 0 to 1"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, f"scaled_dot_product_attention: .*{pattern}")
