import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import check, check_mistake, in_every_class, rounded, sample, widened, with_tiny_limits

attend = tw.nn.scaled_dot_product_attention


def case(q, k, v, *mask, **options):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate([q, k, v])]
    return lambda nn, *xs: nn.scaled_dot_product_attention(*xs, **options), *arrays, *mask


SPARSE = sample((2, 1, 5, 7), seed=3) > 0
SPARSE[0, 0, 1] = False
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


@pytest.mark.parametrize("keys", [3, 200])
def test_special_scores(backend, keys):
    mask = np.zeros((5, keys), np.float32)
    mask[0, 1], mask[1, 1], mask[2, 1], mask[3], mask[4] = np.nan, np.inf, 1e30, np.finfo(np.float32).min, -np.inf
    v = sample((keys, 4))
    want = np.float32([[np.nan] * 4, [np.nan] * 4, v[1], v.mean(0), [0] * 4])
    check(attend(tw.zeros((5, 4)), v, v, mask), want, 1e-5, 1e-6)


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
