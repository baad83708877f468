import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import check_like_torch
from tests.support.helpers import check, check_mistake, sample

LIKE_TORCH = {
    "shuffle": (lambda nn, x: nn.pixel_shuffle(x, 2), sample((2, 12, 2, 3))),
    "unshuffle": (lambda nn, x: nn.pixel_unshuffle(x, 3), sample((2, 6, 3))),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name)


def test_depth(backend):
    x = sample((2, 3, 4, 6))
    deep = np.concatenate([x[..., i::2, j::2] for i, j in np.ndindex(2, 2)], 1)
    check(tw.nn.space_to_depth(x, 2), deep)
    check(tw.nn.depth_to_space(deep, 2), x)


def test_batch(backend):
    x, sides = sample((2, 3, 3, 4)), [(1, 0), (0, 2)]
    padded = np.pad(x, [(0, 0), (0, 0), *sides])
    batch = np.concatenate([padded[..., i::2, j::3] for i, j in np.ndindex(2, 3)])
    check(tw.nn.space_to_batch(x, (2, 3), sides), batch)
    check(tw.nn.batch_to_space(batch, (2, 3), sides), x)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.pixel_shuffle(x[None], 2), ValueError, r"pixel_shuffle: the square of upscale_factor \(2\)"),
        (lambda x: tw.nn.space_to_depth(x[None], 2), ValueError, r"space_to_depth: block_size \(2\)"),
        (lambda x: tw.nn.space_to_batch(x, [2]), ValueError, r"space_to_batch: block_shape \(2,\)"),
        (lambda x: tw.nn.batch_to_space(x, [2], 4), ValueError, r"batch_to_space: .*crops \(\(4, 4\),\)"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
