import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import INF, INTEGERS, check, check_mistake, scipy_call

pytestmark = pytest.mark.usefixtures("backend")

COUNT = 20_000
P = [0.5, 0, 0.125, 0.375]


@pytest.fixture
def rng():
    return tw.random.default_rng(0)


def follows(draws, chances):
    counts, chances = np.bincount(np.ravel(draws), minlength=len(chances)), np.array(chances)
    assert not counts[chances == 0].any()
    return (
        scipy_call("stats.chisquare", counts[chances > 0], chances[chances > 0] * counts.sum(), part="pvalue") > 0.001
    )


DRAWS = {
    "random": lambda rng: rng.random((3, 50)),
    "uniform": lambda rng: rng.uniform([0, 1], 3),
    "normal": lambda rng: rng.normal(2, [[1], [3]], (2, 9)),
    "standard_normal": lambda rng: rng.standard_normal(),
    "integers": lambda rng: rng.integers(-(2**62), [5, 2**62], (40, 2), "int64"),
    "permutation": lambda rng: rng.permutation(300),
    "choice": lambda rng: rng.choice([5, 6, 7, 8], 99, p=P),
    "bernoulli": lambda rng: rng.bernoulli(0.3, 99),
    "truncated_normal": lambda rng: tw.random.truncated_normal(999, seed=1),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_numbers_on_every_backend(rng, name):
    here = DRAWS[name](rng)
    tw.set_backend("cpu")
    check(here, DRAWS[name](tw.random.default_rng(0)).numpy())


def test_streams_advance_apart(rng):
    state = tw.random.get_state().tolist()
    assert rng.random(3).tolist() != rng.random(3).tolist() != tw.random.default_rng().random(3).tolist()
    assert tw.random.get_state().tolist() == state
    assert tw.random.default_rng(rng) is rng


@pytest.mark.parametrize("wrap", [tw.vmap, lambda f: tw.vmap(tw.jit(f)), lambda f: tw.jit(tw.vmap(f))])
def test_each_example_draws_its_own(rng, wrap):
    noisy = wrap(lambda row: tw.vmap(lambda x: x + rng.random() - rng.random())(row))
    first, second = (noisy(tw.zeros((2, 3))).numpy() for _ in range(2))
    assert len(np.unique([first, second])) == 12
    rng = tw.random.default_rng(0)
    check(noisy(tw.zeros((2, 3))), first)
    seeded = wrap(lambda x: x + tw.random.default_rng(1).random())(tw.zeros(2))
    assert seeded.tolist() == [tw.random.default_rng(1).random().item()] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_one_trace_serves_inside_and_outside_vmap(order):
    def draws(wrap):
        rng = tw.random.default_rng(0)
        f = wrap(lambda x: x + rng.random())
        return [call().tolist() for call in [lambda: f(tw.zeros(())), lambda: tw.vmap(f)(tw.zeros(3))][::order] * 2]

    assert draws(tw.jit) == draws(lambda f: f)


def test_numpys_seeds(rng):
    seeds = [[1, 2], (1, 2), [2, 1], 2**70, 2**71]
    first, same, *others = (tw.random.default_rng(seed).random().item() for seed in seeds)
    assert first == same
    assert len({first, *others}) == 4
    tw.random.seed()
    assert sorted(rng.permutation(tw.array(3)).tolist()) == [0, 1, 2]


def test_continuous_distributions(rng):
    for draws, *distribution in [
        (rng.random(COUNT), "uniform", (0, 1)),
        (rng.uniform(2, 5, COUNT), "uniform", (2, 3)),
        (rng.normal(2, 5, COUNT), "norm", (2, 5)),
        (rng.standard_normal(out=tw.empty(COUNT)), "norm", (0, 1)),
        (tw.random.truncated_normal(COUNT, 1, 3, seed=0), "truncnorm", (-2, 2, 1, 3)),
    ]:
        assert scipy_call("stats.kstest", draws.numpy(), *distribution, part="pvalue") > 0.001
    assert 1.99 < abs(tw.random.truncated_normal(COUNT, seed=0)).max() <= 2


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(rng, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = rng.integers(least, most, 3000, dtype, endpoint=True)
    assert whole.dtype == dtype
    assert follows([(each - least) * 8 // (most - least + 1) for each in whole.tolist()], [1 / 8] * 8)
    assert follows([each - (most - 2) for each in rng.integers(most - 2, most + 1, 3000, dtype).tolist()], [1 / 3] * 3)


def test_a_wide_range_has_no_bias(rng):
    """64 bits scaled to this range would give each multiple of 3 twice as often."""
    assert follows([each % 3 for each in rng.integers(3 * 2**62, size=3000, dtype="uint64").tolist()], [1 / 3] * 3)


def test_discrete_distributions(rng):
    assert follows(rng.integers(tw.array(3), size=COUNT).numpy(), [1 / 3] * 3)
    assert follows(rng.choice(5, COUNT).numpy(), [0.2] * 5)
    assert follows(rng.choice(4, COUNT, p=tw.array(P)).numpy(), P)
    assert follows(rng.bernoulli(0.2, COUNT).numpy().astype(int), [0.8, 0.2])
    assert follows(rng.categorical(tw.log(P) + 50, COUNT).numpy(), P)
    assert follows([rng.choice(4, 2, False, P)[0].item() for _ in range(60)], P)
    assert follows(np.argsort(rng.permutation(COUNT).numpy().reshape(-1, 4))[:, 0], [0.25] * 4)
    assert rng.categorical([[0, -INF], [-INF, 0]], (3, 2), axis=0).tolist() == [[0, 1]] * 3
    assert rng.bernoulli([0, 1], (500, 2)).sum(0).tolist() == [0, 500]


def test_rearranging_keeps_every_element(rng):
    array = np.arange(60, dtype=np.int32).reshape(3, 20)
    x, items, host = tw.array(array), list(range(20)), array.copy()
    for each, axis in [(x, 1), (items, 0), (host, -1)]:
        rng.shuffle(each, axis)
    for result in (x, rng.permutation(array, 1), rng.choice(array, 20, False, axis=1), host, array[:, items]):
        assert not np.array_equal(result, array)
        np.testing.assert_array_equal(np.asarray(result)[:, np.argsort(np.asarray(result)[0])], array)
    assert sorted(rng.choice(4, 3, False, P).tolist()) == [0, 2, 3]


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda rng: rng.integers(3, 3), ValueError, "integers: there is no integer"),
        (lambda rng: rng.integers(300, dtype="uint8"), ValueError, "integers: the bounds must fit in uint8"),
        (lambda rng: rng.integers(3, dtype="float32"), TypeError, "integers: dtype must be"),
        (lambda rng: rng.normal(0, [1, -1]), ValueError, "normal: scale"),
        (lambda rng: rng.uniform([0, 1], 2, 3), ValueError, r"uniform: low \(shape \(2,\)\)"),
        (lambda rng: rng.uniform([0, 3], 2), ValueError, "uniform: low .*must not be above"),
        (lambda rng: rng.uniform(0, np.inf), OverflowError, "uniform: the bounds must be finite"),
        (lambda rng: rng.choice(3, 4, False), ValueError, "choice: 4 cannot be drawn from 3"),
        (lambda rng: rng.choice(4, 4, False, P), ValueError, "choice: 4 cannot be drawn from 3"),
        (lambda rng: rng.choice([]), ValueError, "choice: 1 cannot be drawn from 0"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), ValueError, "choice: p must hold probabilities"),
        (lambda rng: rng.choice(2, p=P), ValueError, r"choice: p must have shape \(2,\)"),
        (lambda rng: rng.bernoulli(1.5), ValueError, "bernoulli: p must be from 0 to 1"),
        (lambda rng: rng.shuffle((1, 2)), TypeError, "shuffle: x must be"),
        (lambda rng: tw.random.default_rng(-1), ValueError, "default_rng: seed must be"),
    ],
)
def test_mistakes(rng, mistake, kind, pattern):
    check_mistake(lambda x: mistake(rng), kind, pattern)
