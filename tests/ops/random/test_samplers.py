import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.kernel_names import NormalFromBits, RandomBits
from tests.support.helpers import FLOATS, check, check_mistake, on_host, sample, scipy_call, widened, with_tiny_limits

pytestmark = pytest.mark.usefixtures("backend")


def test_threefry_known_answer():
    """Random123's test vector for a zero key and a zero counter."""
    bits = ENGINE.run_kernel(RandomBits, {"key": tw.zeros(2, "uint32")}, {"shape": ()})
    assert bits.item() == 0x6B200159 ^ 0x99BA4EFE


@on_host
def jax_uniform(seed, shape):
    import jax

    return np.asarray(jax.random.uniform(jax.random.key(seed), shape))


@pytest.mark.parametrize("seed", [0, 42, 2**31 - 1])
def test_uniform_is_jaxs(seed):
    check(tw.random.uniform((50, 61), seed=seed), jax_uniform(seed, (50, 61)))


def test_normal_is_the_quantile_of_its_bits():
    bits = np.concatenate(
        [sample(5000, "uint32") >> np.arange(5000, dtype=np.uint32) % 32, np.uint32([2**31 - 1, 2**32 - 1])]
    )
    want = scipy_call("stats.norm.isf", (bits % 2**31 + 0.5) / 2**32) * np.where(bits >> 31, -1, 1)
    check(ENGINE.run_kernel(NormalFromBits, {"bits": tw.array(bits)}, {}), want.astype(np.float32), atol=3e-6)


@with_tiny_limits
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("parameters", [(), (-1.3, 2.7)])
@pytest.mark.parametrize("draw", [tw.random.uniform, tw.random.normal])
def test_same_bits_as_cpu(draw, parameters, dtype):
    for shape in [(), (0, 2), (101, 99)]:
        here, there = (draw(shape, *parameters, dtype=dtype, seed=2**40 + 7, device=d) for d in (None, "cpu"))
        assert (here.shape, here.dtype) == (shape, dtype)
        assert here.numpy().tobytes() == there.numpy().tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distributions(dtype):
    tw.set_fallback("allow" if dtype == "float64" else "raise")
    for draw, *distribution in [(tw.random.uniform, "uniform", (2, 3)), (tw.random.normal, "norm", (2, 5))]:
        assert scipy_call("stats.kstest", draw(50_000, 2, 5, dtype, 0).numpy(), *distribution, part="pvalue") > 0.01


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_never_reaches_maxval(dtype):
    low = 2.0**23 if dtype == "float32" else 128.0
    values = widened(tw.random.uniform(20_000, low, low + 2, dtype, seed=0))
    assert low == values.min() < values.max() < low + 2


def test_parameters_broadcast():
    check(tw.random.normal((2, 2), [1.0, 2.0], 0), np.float32([[1, 2], [1, 2]]))


NUMPYS_CALLS = [
    ((), {}),
    ((0.5,), {}),
    ((0.5, 2), {}),
    ((-1, 1, 100), {}),
    ((0.0, 1.0, 100), {}),
    ((0, 2, (3, 4)), {}),
    ((0, 1), {"size": 100}),
    ((2, 3), {"size": None}),
    ((1,), {"size": (2, 3)}),
    ((), {"size": 0}),
    (([0.0, 1.0], [[2], [3]]), {}),
    (((0, 0), (1, 2)), {}),
    (([0, 1], 2, (5, 2)), {}),
    ((np.float32([0, 1]), 2, None), {}),
]


@pytest.mark.parametrize(("name", "keywords"), [("normal", ("loc", "scale")), ("uniform", ("low", "high"))])
@pytest.mark.parametrize(("args", "kwargs"), NUMPYS_CALLS)
def test_numpys_arguments_have_numpys_meaning(name, keywords, args, kwargs):
    draw, shape = getattr(tw.random, name), np.shape(getattr(np.random, name)(*args, **kwargs))
    first, second = map(np.float32, [*args[:2], *(0, 1)[len(args) :]])
    tw.random.seed(0)
    want = draw(shape).numpy() * (second if name == "normal" else second - first) + first
    named = dict(zip([*keywords, "size"], args, strict=False))
    for call in (lambda: draw(*args, **kwargs), lambda: draw(**named, **kwargs)):
        tw.random.seed(0)
        check(call(), want, atol=1e-6)


@pytest.mark.parametrize("draw", [tw.random.normal, tw.random.uniform])
@pytest.mark.parametrize(
    ("args", "kwargs", "shape"),
    [
        ((5,), {}, (5,)),
        ((0,), {}, (0,)),
        (([2, 3],), {}, (2, 3)),
        (((2, 3), 1), {}, (2, 3)),
        (((3,), 0, 1), {}, (3,)),
        (([2, 3], 0, 1), {}, (2, 3)),
        ((5, 0, 0.5), {}, (5,)),
        ((5, 0, 2), {"seed": 0}, (5,)),
        ((5, 0, 2, "float32"), {}, (5,)),
        ((), {"shape": 5}, (5,)),
    ],
)
def test_the_shape_comes_first(draw, args, kwargs, shape):
    assert draw(*args, **kwargs).shape == shape


def test_numpys_arguments_under_transforms():
    def draw(loc):
        return tw.random.normal(loc, 0, 3)

    assert tw.jit(draw)(2.0).tolist() == [2, 2, 2]
    assert tw.vmap(draw)(tw.array([1.0, 2])).tolist() == [[1, 1, 1], [2, 2, 2]]
    assert tw.grad(lambda loc: draw(loc).sum())(2.0).item() == 3
    for transformed, loc in [(tw.jit(draw), 2), (tw.vmap(draw), tw.arange(2))]:
        with pytest.raises(TypeError, match="may be the shape"):
            transformed(loc)


def test_float64_parameters_are_not_narrowed(cpu):
    times = np.array([1.7e9, 1.7e9 + 1])
    for source in (tw.random, tw.random.default_rng(0)):
        check(source.normal(loc=times, scale=0), times)
        check(source.uniform(times, times), times)
        check(source.normal(times[1], 0, 1), times[1:])
        check(source.uniform(times[1], times[1], 1), times[1:])
        assert source.normal(0.0, np.sqrt(2), 3).dtype == source.uniform(tw.zeros(2), np.sqrt(2)).dtype == tw.float32
    assert tw.random.uniform((2,), -np.sqrt(2), np.sqrt(2)).dtype == tw.float32


@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        (
            lambda x: tw.random.normal(0, 1, 100),
            r"normal: .*normal\(loc=0, scale=1, size=100\).*normal\(shape=0, mean=1, stddev=100\)",
        ),
        (lambda x: tw.random.uniform(2, 5), r"uniform: .*uniform\(low=2, high=5\).*uniform\(shape=2, minval=5\)"),
        (lambda x: tw.random.uniform(1, 0, 9), "uniform: .*may be the shape"),
        (lambda x: tw.random.normal(0, 1, 100, seed=0), "normal: .*may be the shape"),
        (lambda x: tw.random.uniform(1, 7, (100,), dtype="float32"), "uniform: .*may be the shape"),
        (lambda x: tw.random.normal((0, 0), 1), "normal: .*may be the shape"),
        (lambda x: tw.random.normal(2, 1, (2, 3)), "normal: .*may be the shape"),
        (lambda x: tw.random.normal([1, 2], 0.5), "normal: .*may be the shape"),
        (lambda x: tw.random.normal((1, 2), (3, 4)), "normal: .*may be the shape"),
        (lambda x: tw.random.normal(np.array([1, 2])), "normal: .*may be the shape"),
        (lambda x: tw.random.normal((2, 3), scale=2), r"normal: .*normal\(shape=\(2, 3\), stddev=2\)"),
        (lambda x: tw.random.normal(3, loc=1), "normal: the arguments are either"),
        (lambda x: tw.random.uniform(size=3, maxval=1), "uniform: the arguments are either"),
    ],
)
def test_a_call_with_two_readings_is_refused(mistake, pattern):
    check_mistake(mistake, TypeError, pattern)


def test_global_stream_repeats_and_advances_alike_on_every_device():
    tw.random.seed(5)
    first, second = tw.random.uniform(4).tolist(), tw.random.uniform(4).tolist()
    tw.random.seed(5)
    assert tw.random.uniform(4, device="cpu").tolist() == first != second
    state = tw.random.get_state()
    tw.random.uniform(4, seed=1)  # stateless
    assert tw.random.uniform(4).tolist() == second
    tw.random.set_state(state)
    state += 1
    assert tw.random.uniform(4).tolist() == second


@pytest.mark.parametrize(("dtype", "bound"), [("float16", 60_000), ("float32", 3e38)])
def test_a_span_wider_than_the_largest_float(backend, dtype, bound):
    x = tw.random.uniform(1000, -bound, bound, dtype, seed=0).numpy().astype(float) / bound
    assert -1.001 < x.min() < -0.9
    assert 0.9 < x.max() < 1.001
