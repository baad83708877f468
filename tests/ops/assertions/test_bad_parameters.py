"""A parameter that NumPy or PyTorch would refuse is refused in a tensor too, at the latest when the result is read."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import INF, NAN, check


def rng():
    return tw.random.default_rng(0)


CASES = {  # the function, a good argument, a bad one, and the error
    "normal": (lambda x: tw.random.normal(0.0, x), [1.0, 0], [1.0, -2], ValueError, r"normal: scale .*-2\.0"),
    "truncated": (lambda x: tw.random.truncated_normal(2, stddev=x), 1.0, -2.0, ValueError, "stddev must not be neg"),
    "uniform": (lambda x: rng().uniform(x, 1), [0.0, 1], [0.0, 2], ValueError, r"uniform: low \(2\.0\) must not be"),
    "infinite": (lambda x: rng().uniform(0, x), [1.0, 2], [1.0, INF], OverflowError, "high must be finite"),
    "integers": (lambda x: rng().integers(x, 3), [-5, 2], [-5, 3], ValueError, r"no integer from low \(3\)"),
    "uint8": (lambda x: rng().integers(x, dtype="uint8"), [1, 256], [1, 257], ValueError, "integers: .*uint8.*257"),
    "sum": (lambda p: rng().choice(2, p=p), [0.5, 0.5], [0.5, 0.25], ValueError, r"choice: p must sum .*0\.75"),
    "nan": (lambda p: rng().choice(2, p=p), [0.5, 0.5], [0.5, NAN], ValueError, "choice: p must sum .*nan"),
    "negative": (lambda p: rng().choice(2, p=p), [0.5, 0.5], [1.5, -0.5], ValueError, r"choice: p .*-0\.5"),
    "few": (lambda p: rng().choice(2, 2, False, p), [0.5, 0.5], [1.0, 0], ValueError, "2 cannot be drawn from 1"),
    "bernoulli": (lambda p: rng().bernoulli(p), [0.0, 1], [0.0, 1.5], ValueError, r"bernoulli: p .*1\.5"),
    "categorical": (lambda x: rng().categorical(x), [0.0, -INF], [-INF, -INF], ValueError, "categorical: .*-inf"),
    "nan logits": (lambda x: rng().categorical(x), [0.0, 1], [0.0, NAN], ValueError, "categorical: .*nan"),
    "dropout": (lambda p: tw.nn.dropout(tw.ones(2), p), 0.5, 1.5, ValueError, r"dropout: p .*1\.5"),
    "nanargmax": (tw.nanargmax, [NAN, -INF], [NAN, NAN], ValueError, "nanargmax: .*all NaN"),
    "nanargmin": (tw.nanargmin, [NAN, INF], [NAN, NAN], ValueError, "nanargmin: .*all NaN"),
    "one_hot": (lambda i: tw.nn.one_hot(i, 3), [0, 2], [0, 3], IndexError, "one_hot: index 3 .*3 classes"),
    "negative class": (lambda i: tw.nn.one_hot(i, 3), [0, 2], [0, -1], IndexError, "one_hot: index -1"),
    "segment": (lambda i: tw.segment_sum([1.0, 2], i, 3), [0, 2], [0, 3], IndexError, "segment_sum: id 3 .*3 segments"),
    "total": (
        lambda x: tw.segment_sum(x, [0, 0], 1),
        [2**30, 1],
        [2**30, 2**30],
        OverflowError,
        "segment_sum: .*int64",
    ),
    "gather": (lambda i: tw.gather_nd(np.eye(2, dtype="f"), i), [1, -2], [0, 2], IndexError, "gather_nd: index 2"),
    "scatter": (lambda i: tw.scatter_nd(i, 1.0, (2, 2)), [1, -2], [0, 2], IndexError, "scatter_nd: index 2"),
    "box": (lambda i: tw.image.crop_and_resize([[[[1.0]]]], [[0, 0, 1, 1]], i, 1), [0], [1], IndexError, "box index 1"),
    "delta": (lambda d: tw.nn.huber_loss([1.0], 0.0, delta=d), 1.0, -1.0, ValueError, "delta must not be negative"),
    "smoothing": (lambda s: tw.nn.cross_entropy([1.0, 2], 0, label_smoothing=s), 0.5, 2.0, ValueError, "label_smooth"),
    "average": (lambda w: tw.average([1.0, 2], weights=w), [1.0, 2], [1.0, -1], ZeroDivisionError, "average: weights"),
    "fweights": (lambda w: tw.cov([1.0, 2], fweights=w), [1.0, 2], [1.0, 1.5], TypeError, r"cov: fweights .*1\.5"),
    "aweights": (lambda w: tw.cov([1.0, 2], aweights=w), [1.0, 2], [2.0, -1], ValueError, "cov: aweights .*negative"),
    "no weights": (lambda w: tw.cov([1.0, 2], aweights=w), [1.0, 2], [0.0, 0], ZeroDivisionError, "cov: aweights"),
    "unravel": (lambda i: tw.unravel_index(i, (2, 3))[0], [0, 5], [0, 6], ValueError, "unravel_index: position 6"),
}


@pytest.mark.parametrize("name", CASES)
def test_eager(backend, name):
    function, good, bad, kind, pattern = CASES[name]
    with pytest.raises(kind, match=pattern):
        function(tw.array(bad)).numpy()
    assert np.isfinite(function(tw.array(good)).numpy()).all()


@pytest.mark.parametrize("name", CASES)
def test_transformed(cpu, name):
    check_transformed(*CASES[name])


@pytest.mark.parametrize("name", ["normal", "sum", "one_hot"])
def test_transformed_on_the_gpu(gpu, name):
    check_transformed(*CASES[name])


def check_transformed(function, good, bad, kind, pattern):
    transforms = [(tw.jit(function), good, bad), (tw.vmap(function), [good, good], [good, bad])]
    for transformed, passes, fails in transforms:
        transformed(tw.array(passes)).numpy()
        with pytest.raises(kind, match=pattern):
            transformed(tw.array(fails)).numpy()


@pytest.mark.parametrize("name", CASES)
def test_a_number_or_an_array_that_jit_is_given(cpu, name):
    function, good, bad, kind, pattern = CASES[name]
    jitted, given = tw.jit(function), lambda x: np.asarray(tw.array(x)) if isinstance(x, list) else x
    jitted(given(good))
    with pytest.raises(kind, match=pattern):
        jitted(given(bad))


def test_under_grad_and_in_a_branch_that_is_not_taken(backend):
    with pytest.raises(ValueError, match="scale must not be negative"):
        tw.grad(lambda scale: rng().normal(0, scale))(-1.0).numpy()

    def guarded(scale):
        return tw.cond(scale >= 0, lambda: tw.random.normal(1.0, scale), lambda: scale)

    check(tw.vmap(guarded)(tw.array([0.0, -2])), np.float32([1, -2]))
    assert tw.jit(guarded)(-2.0).item() == -2


def test_probabilities_in_16_bits_sum_to_1_within_their_precision(cpu):
    assert rng().choice(3, p=tw.full(3, 1 / 3, "bfloat16")).item() in range(3)
