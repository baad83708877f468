import numpy as np
import pytest
from helpers import FLOATS, check, on_host, sample, scipy_call, widened, with_tiny_limits

import tensorweft as tw
from tensorweft.engine.core import ENGINE
from tensorweft.kernel_names import NormalFromBits, RandomBits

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
