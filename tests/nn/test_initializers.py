import numpy as np
import pytest

import tensorweft as tw
from tensorweft.nn import initializers
from tests.support.helpers import check, check_mistake, on_host

SHAPE, SHARES = (100, 20, 5), [0.02, 0.25, 0.5, 0.75, 0.98]
LIKE_TORCH = {
    "random_uniform": ((-1, 3), "uniform_", (-1, 3)),
    "random_normal": ((1, 2), "normal_", (1, 2)),
    "truncated_normal": ((1, 2), "trunc_normal_", (1, 2, -3, 5)),
    "glorot_uniform": ((), "xavier_uniform_", ()),
    "glorot_normal": ((), "xavier_normal_", ()),
    "he_uniform": ((), "kaiming_uniform_", ()),
    "he_normal": ((), "kaiming_normal_", ()),
    "lecun_uniform": ((), "kaiming_uniform_", (0, "fan_in", "linear")),
    "lecun_normal": ((), "kaiming_normal_", (0, "fan_in", "linear")),
    "variance_scaling": ((2, "fan_out"), "kaiming_normal_", (0, "fan_out")),
    "orthogonal": ((3,), "orthogonal_", (3,)),
}


@on_host
def torchs_quantiles(name, arguments):
    import torch

    torch.manual_seed(0)
    return np.quantile(getattr(torch.nn.init, name)(torch.empty(SHAPE), *arguments).numpy(), SHARES)


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_distributions(cpu, name):
    arguments, *theirs = LIKE_TORCH[name]
    x, want = getattr(initializers, name)(*arguments, seed=1)(SHAPE), torchs_quantiles(*theirs)
    assert (x.shape, x.dtype) == (SHAPE, "float32")
    np.testing.assert_allclose(np.quantile(x.numpy(), SHARES), want, atol=0.05 * abs(want).max())


def test_truncation_keeps_the_variance(cpu):
    x = initializers.variance_scaling(4, distribution="truncated_normal", seed=0)(SHAPE)
    assert x.std().item() == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("shape", [(3, 2, 3), (6, 3)])
def test_orthogonal(backend, shape):
    w = initializers.orthogonal(2)(shape).reshape(shape[0], -1)
    check(w @ w.T if len(w) == 3 else w.T @ w, 4 * np.eye(3, dtype=np.float32), atol=1e-5)


def test_seeds_dtypes_and_odd_shapes(cpu):
    seeded, free = initializers.glorot_uniform(3, "float16"), initializers.glorot_uniform()
    check(seeded(5), seeded(5, tw.float16).numpy())
    assert not tw.array_equal(free(5), free(5))
    assert [free(shape, "bfloat16").shape for shape in [(), (0, 0)]] == [(), (0, 0)]
    check(initializers.constant(7)((1, 2), "int8"), np.int8([[7, 7]]))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: initializers.variance_scaling(mode="in"), ValueError, "variance_scaling: mode"),
        (lambda x: initializers.variance_scaling(-1), ValueError, "variance_scaling: scale"),
        (lambda x: initializers.orthogonal()(3), ValueError, "init: an orthogonal"),
        (lambda x: initializers.he_normal()((2, 2), "int32"), TypeError, "init: dtype"),
        (lambda x: initializers.zeros((2, 3)), TypeError, r"zeros: .*\(2, 3\)"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
