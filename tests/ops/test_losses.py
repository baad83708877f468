import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import INF, NAN, check, check_mistake, sample

X, OTHER = sample((5, 4)) * 3, sample((5, 4), seed=1)
SHARES = np.float32(np.exp(OTHER) / np.exp(OTHER).sum(1, keepdims=True))
LABELS, WEIGHT = np.int32([3, 0, -100, 1, 3]), np.float32([0.5, 1, 2, 4])


def case(name, *arrays, **options):
    """Options that are arrays get no gradient."""

    def function(nn, x, *rest):
        convert = tw.array if nn is tw.nn else x.new_tensor
        given = {key: convert(each) if isinstance(each, np.ndarray) else each for key, each in options.items()}
        return getattr(nn, name)(x, *rest, **given)

    return function, *arrays


LIKE_TORCH = {
    "indices": case("cross_entropy", X, LABELS),
    "smoothed and weighted": case("cross_entropy", X, LABELS, weight=WEIGHT, label_smoothing=0.2),
    "pixels": case(
        "cross_entropy",
        sample((2, 4, 3)),
        np.int32([[0, 1, 2], [3, 1, 0]]),
        weight=WEIGHT,
        ignore_index=1,
        reduction="none",
    ),
    "one example": case("cross_entropy", X[0], np.array(2, np.int32), reduction="sum"),
    "probabilities": case("cross_entropy", X, SHARES, weight=WEIGHT, label_smoothing=0.1),
    "nll": case("nll_loss", X, LABELS, weight=WEIGHT),
    "mse": case("mse_loss", X, OTHER),
    "l1": case("l1_loss", X, OTHER, reduction="sum"),
    "huber": case("huber_loss", X, OTHER, delta=1.5, reduction="none"),
    "smooth l1": case("smooth_l1_loss", X, OTHER, beta=2.0),
    "smooth l1 at 0": case("smooth_l1_loss", X, OTHER, beta=0.0),
    "binary": case("binary_cross_entropy", SHARES, SHARES[::-1].copy(), weight=WEIGHT),
    "logits": case("binary_cross_entropy_with_logits", X * 30, SHARES, weight=WEIGHT, pos_weight=WEIGHT + 1),
    "kl": case("kl_div", X, SHARES, reduction="batchmean"),
    "kl of logarithms": case("kl_div", X, OTHER, reduction="sum", log_target=True),
    "cosine": case("cosine_similarity", X, OTHER[0]),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name, atol=2e-6)


@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
def test_under_transforms(backend, transform):
    check_like_torch(__name__, "smoothed and weighted", transform=transform)


def test_masked_classes_and_ignored_targets(backend):
    x = tw.array([[0, -INF], [0, -INF], [1, 2]])
    check(tw.nn.cross_entropy(x, tw.array([0, -100, -100]), reduction="none"), np.float32([0, 0, 0]))
    check(tw.grad(tw.nn.cross_entropy)(x, [0, -100, -100]), np.zeros((3, 2), np.float32))
    check(tw.nn.cross_entropy(x, [-100] * 3), np.float32(NAN))
    check(tw.nn.cross_entropy(x[:0], [], reduction="sum"), np.float32(0))


def test_half_floats_are_summed_widely(backend):
    check(tw.nn.mse_loss(tw.array([300, 0, 0, 0], "float16"), 0), np.float16(22500))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.cross_entropy(x, [0, 3]), IndexError, "cross_entropy: target 3 .*3 classes"),
        (lambda x: tw.nn.cross_entropy(x, [0.0, 1.0]), ValueError, "cross_entropy: target holds probabilities"),
        (lambda x: tw.nn.cross_entropy(x, [0, 1, 2]), ValueError, r"cross_entropy: target must have shape \(2,\)"),
        (lambda x: tw.nn.cross_entropy(x, x, [1, 2]), ValueError, r"cross_entropy: weight must have shape \(3,\)"),
        (lambda x: tw.nn.cross_entropy(x, x, label_smoothing=2), ValueError, "cross_entropy: label_smoothing"),
        (lambda x: tw.nn.nll_loss(x, [0.0, 1.0]), TypeError, "nll_loss: target .*float32"),
        (lambda x: tw.nn.mse_loss(x[:, :1], x[:, 0]), ValueError, r"mse_loss: target \(shape \(2,\)\)"),
        (lambda x: tw.nn.l1_loss(x, x, reduction="all"), ValueError, "l1_loss: reduction cannot be 'all'"),
        (lambda x: tw.nn.huber_loss(x, x, delta=-1), ValueError, "huber_loss: delta"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


def test_a_certain_mistake_has_pytorchs_steep_gradient(backend):
    slopes = tw.grad(lambda x: tw.nn.binary_cross_entropy(x, [1, 0]))(tw.array([0.0, 1.0]))
    check(slopes, np.float32([-5e11, 5e11]), 1e-6)
