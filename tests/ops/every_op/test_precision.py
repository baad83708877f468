"""64-bit data keeps its bits, wherever it meets a tensor or a dtype is named."""

import operator
import re
import warnings

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tensorweft.sparse import IndexedSlices, RaggedTensor, SparseTensor
from tests.support.catalogue import BINARY, function, operands, results
from tests.support.helpers import INF, NAN, check

TIMES = 1.7e9 + np.array([0.25, 1.5, 2.75])
MILLISECONDS = np.int64([1_700_000_000_001, 1_700_000_000_002, 1_700_000_000_004])

MODES = {
    "eager": lambda f: f,
    "jit": tw.jit,
    "captured by jit": lambda f: lambda *args: tw.jit(lambda: f(*args))(),
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


# NumPy's arrays and scalars as operands


@pytest.mark.parametrize("name", [name for name in BINARY if not re.search("bit|shift|gcd|lcm|ldexp|bincount", name)])
def test_an_array_promotes_as_a_tensor_does(cpu, name):
    def call(a, b):
        return results(BINARY[name](function(tw, name), a, b))

    for dtypes in [("float32", "float64"), ("float64", "float32"), ("float16", "float32"), ("float32", "float16")]:
        wide = int(np.dtype(dtypes[1]).itemsize > np.dtype(dtypes[0]).itemsize)
        arrays = operands(dtypes)
        mixed = [array if i == wide else tw.array(array) for i, array in enumerate(arrays)]
        wanted = call(*map(tw.array, arrays))
        for got in (call(*mixed), tw.jit(call)(*mixed)):
            for one, other in zip(got, wanted, strict=True):
                check(one, other.numpy(), rtol=2e-3 if other.dtype == "float16" else 1e-6)


MIXED = {
    "reflected": lambda xp, x, t: t - x,
    "a ufunc": lambda xp, x, t: np.subtract(t, x),
    "a function of NumPy": lambda xp, x, t: np.concatenate([x, t - 1.7e9 + 1e-10]),
    "a list": lambda xp, x, t: xp.array([x, t]),
    "a 0-d array": lambda xp, x, t: x + t[0, ...],
    "clip": lambda xp, x, t: xp.clip(x, t, None),
    "solve": lambda xp, x, t: xp.linalg.solve(xp.diag(x), t),
    "diff": lambda xp, x, t: xp.diff(x, append=t),
    "interp": lambda xp, x, t: xp.interp(t + 0.125, t, x),
    "trapezoid": lambda xp, x, t: xp.trapezoid(x, t),
    "cov": lambda xp, x, t: xp.cov(x, t),
    "histogram's weights": lambda xp, x, t: xp.histogram(x, 3, weights=t)[0],
    "histogram's edges": lambda xp, x, t: xp.histogram(x, t)[1],
}


@each_mode
@pytest.mark.parametrize("name", MIXED)
def test_timestamps_beside_float32(backend, name, mode):
    tw.set_fallback("allow")
    x = np.float32([1, 2, 4])
    check(mode(lambda x, t: MIXED[name](tw, x, t))(tw.array(x), TIMES), MIXED[name](np, x, TIMES), rtol=1e-14)


def test_arrays_under_grad_and_vmap(backend):
    tw.set_fallback("allow")
    x = tw.full(3, 1.7e9)
    check(tw.grad(lambda x, t: ((t - x) ** 2).sum())(x, TIMES), np.float32([-0.5, -3, -5.5]))
    for mapped in (tw.vmap(lambda x: TIMES - x)(x), tw.vmap(operator.sub, (None, 0))(TIMES, x)):
        check(mapped, np.tile(TIMES - 1.7e9, (3, 1)))


def test_arrays_beside_sparse_and_ragged_tensors(backend):
    tw.set_fallback("allow")
    dense = np.float32([[1, 0, 2], [0, 4, 0]])
    for combine in (operator.mul, operator.truediv):
        check(combine(SparseTensor.from_dense(dense), TIMES).to_dense(), combine(dense, TIMES))
    check(SparseTensor.from_dense(dense) @ TIMES, dense @ TIMES)
    check((RaggedTensor.from_list([[1.0], [], [2.0]]) + TIMES[:, None]).values, TIMES[::2] + np.array([1, 2]))


@each_mode
def test_searches_compare_with_doubles_on_the_device(backend, mode):
    x, edges = np.float32([0.1, 0.7, 1.7e9]), np.array([0.1, 0.7, 1.7e9 - 0.5, 1.7e9 + 0.5])
    for call in (
        lambda xp, x, e: xp.searchsorted(e, x),
        lambda xp, x, e: xp.digitize(x, e),
        lambda xp, *a: xp.isin(*a),
    ):
        assert (
            mode(lambda *args, call=call: call(tw, *args))(tw.array(x), edges).tolist() == call(np, x, edges).tolist()
        )


@each_mode
def test_scalars_are_weak_beside_a_tensor(backend, mode):
    def compute(x, d, t):
        return x / np.sqrt(d), d * x, tw.where(x > 0, x, d), tw.array([x[0], d]), (x - t.mean()) / t.std() + t[0]

    got = mode(compute)(tw.ones(2), np.float64(4), np.array([1.0, 3.0]))
    for one, wanted in zip(got, ([0.5, 0.5], [4, 4], [1, 1], [1, 4], [0, 0]), strict=True):
        check(one, np.float32(wanted))


def test_jit_tells_a_scalar_from_an_array_with_no_axes(cpu):
    scaled = tw.jit(operator.mul)
    assert [scaled(tw.ones(1), each).dtype for each in (np.float64(2), np.array(2.0))] == ["float32", "float64"]


def test_narrowing_narrows_operands(backend):
    tw.set_narrowing(True)
    x = tw.ones(3)
    for got in (x + TIMES, tw.jit(operator.add)(x, TIMES), tw.astype(TIMES, float), tw.linspace(*TIMES[:2], 3)):
        assert got.dtype == "float32"


@each_mode
@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_updates_by_doubles_stay_on_the_device(backend, update, mode):
    start = np.float32([1.7e9, -1.7e9, 1e30, 1e-30, 0, -0.0, -0.0, 3, INF, 1, 2, 1])
    doubles = np.array([1.7e9 + 0.1, 1.7e9 + 0.1, 1e-50, 1e50, 1e300, -0.0, 0, 0.1, -1e300, INF, NAN, 0])
    x = tw.array(start)
    mode(update)(x, doubles)
    with np.errstate(all="ignore"):
        wanted = update(start, doubles)
    check(x, wanted, rtol=2.0**-22)
    assert (np.signbit(x.numpy()) == np.signbit(wanted))[wanted == 0].all()


def test_other_writes_keep_the_dtype(backend):
    x, half, one = tw.zeros(3), tw.full(1, -6e4, "float16"), tw.zeros(())
    x[...] = TIMES - 1.7e9
    x[1:] += np.ones(2)
    half += np.float32([1e5])
    one += np.array(0.5)
    check(x, np.float32([0.25, 2.5, 3.75]))
    check(half, np.float16([4e4]))
    check(one, np.float32(0.5))


RANGES = {
    "linspace": lambda xp, a, b: xp.linspace(a, b, 3),
    "linspace from a Python number": lambda xp, a, b: xp.linspace(1_700_000_000, b, 3),
    "geomspace": lambda xp, a, b: xp.geomspace(a, b, 3),
    "logspace": lambda xp, a, b: xp.logspace(a / a, b / a, 3),
    "full": lambda xp, a, b: xp.full(2, b),
    "fftfreq": lambda xp, a, b: xp.fft.fftfreq(4, b / a),
}


@each_mode
@pytest.mark.parametrize("data", [TIMES, MILLISECONDS], ids=["float64", "int64"])
@pytest.mark.parametrize("name", RANGES)
def test_scalars_keep_their_dtype_where_there_is_no_tensor(cpu, name, data, mode):
    got = mode(lambda t: RANGES[name](tw, t[0], t[-1]))(data)
    check(got, RANGES[name](np, data[0], data[-1]), rtol=1e-14)


@pytest.mark.parametrize("data", [TIMES, MILLISECONDS], ids=["float64", "int64"])
def test_arange_between_64_bit_numbers(cpu, data):
    for given in (data, tw.array(data)):
        check(tw.arange(given.min(), given.max()), np.arange(data.min(), data.max()))
    assert tw.arange(tw.array(0.0), np.float64(2)).dtype == tw.arange(0, np.int64(2), 0.5).dtype == "float32"


# Layers and losses

LAYERS = {
    "Linear": lambda: nn.Linear(4, 2),
    "a quantized Linear": lambda: nn.quantize_weights(nn.Linear(4, 2), block_size=4),
    "Conv1d": lambda: nn.Conv1d(4, 2, 3, padding=1, padding_mode="reflect"),
    "ConvTranspose1d": lambda: nn.ConvTranspose1d(4, 2, 3),
    "LayerNorm": lambda: nn.LayerNorm(4),
    "RMSNorm": lambda: nn.RMSNorm(4),
    "GroupNorm": lambda: nn.GroupNorm(2, 4),
    "BatchNorm1d": lambda: nn.BatchNorm1d(4, affine=False),
    "GRU": lambda: nn.GRU(4, 2),
    "LSTM": lambda: nn.LSTM(4, 2),
    "MultiHeadAttention": lambda: nn.MultiHeadAttention(4, 2),
    "Flatten first": lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_cast_a_numpy_batch(cpu, name):
    layer, batch = LAYERS[name](), np.random.default_rng(0).standard_normal((2, 4, 4))
    wanted = results(layer(tw.array(batch, "float32")))[0].numpy()
    for got in (layer(batch), tw.jit(layer)(batch), tw.jit(lambda x: layer(x.reshape(2, 4, 4)))(batch.ravel())):
        check(results(got)[0], wanted, rtol=1e-5, atol=1e-6)


LOSSES = ["mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy", "kl_div", "cross_entropy"]


@pytest.mark.parametrize("name", [*LOSSES, "binary_cross_entropy_with_logits"])
def test_losses_cast_a_numpy_target(cpu, name):
    loss, x, target = getattr(nn, name), tw.array([[0.25, 0.5]]), np.array([[0.125, 0.875]])
    for got in (loss(x, target), tw.jit(loss)(x, target)):
        check(got, loss(x, tw.array(target, "float32")).numpy(), rtol=1e-6)


@each_mode
def test_training_on_numpy_doubles_stays_on_the_device(backend, mode):
    tw.random.seed(0)
    x, model = np.random.default_rng(0).standard_normal((64, 2)), nn.Linear(2, 1)
    optimizer = tw.optim.SGD(model, 0.3)
    step = mode(lambda x, y: optimizer.step(tw.grad(lambda model: nn.mse_loss(model(x), y))(model)))
    for _ in range(20):
        step(x, x @ [[2], [-1]])
    check(model.weight, np.float32([[2, -1]]), atol=0.01)


def test_a_feed_is_not_wrapped(cpu):
    x = tw.graph.placeholder("int32", (None,))
    assert tw.graph.Session().run(x + 1, {x: np.int64([1])}).tolist() == [2]
    with pytest.raises(OverflowError, match="must fit in int32"):
        tw.graph.Session().run(x + 1, {x: MILLISECONDS})


# Python's types as dtypes

CONVERSIONS = {
    "astype": lambda xp, x, kind: xp.asarray(x).astype(kind),
    "NumPy's astype": lambda xp, x, kind: np.astype(xp.asarray(x), kind),
    "array": lambda xp, x, kind: xp.array(x, kind),
    "asarray": lambda xp, x, kind: xp.asarray(x, dtype=kind),
    "a list": lambda xp, x, kind: xp.array([x[0], 1], kind),
    "full": lambda xp, x, kind: xp.full(2, x[0], kind),
    "full_like": lambda xp, x, kind: xp.full_like(x, 2**31 + 1, kind),
    "zeros_like": lambda xp, x, kind: xp.zeros_like(x, kind),
    "sum": lambda xp, x, kind: xp.sum(x, dtype=kind),
    "nansum": lambda xp, x, kind: xp.nansum(x, dtype=kind),
    "mean": lambda xp, x, kind: xp.mean(x[:1], dtype=kind),
    "prod": lambda xp, x, kind: xp.prod(x[:1], dtype=kind),
    "cumsum": lambda xp, x, kind: xp.cumsum(x, dtype=kind),
    "trace": lambda xp, x, kind: xp.trace(xp.diag(x), dtype=kind),
    "concatenate": lambda xp, x, kind: xp.concatenate([x, x], dtype=kind, casting="unsafe"),
    "einsum": lambda xp, x, kind: xp.einsum("i->", x, dtype=kind, casting="unsafe"),
    "linspace": lambda xp, x, kind: xp.linspace(x[0], x[-1], 2, dtype=kind),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_pythons_types_do_not_narrow(cpu, name):
    for data in (TIMES + 2**32, MILLISECONDS):
        for kind, wide in ((int, np.int64), (float, np.float64), (complex, np.complex128)):
            wanted = CONVERSIONS[name](np, data, wide)
            for given in (data, tw.array(data)):
                for mode in (MODES["eager"], tw.jit):
                    check(mode(lambda x, kind=kind: CONVERSIONS[name](tw, x, kind))(given), wanted, rtol=1e-15)


def test_pythons_types_mean_the_defaults_for_narrower_data(backend):
    x = tw.ones(2, "int16")
    assert [x.astype(kind).dtype for kind in (int, float, complex)] == ["int32", "float32", "complex64"]
    assert [tw.astype([1.5], kind).dtype for kind in (int, float)] == ["int32", "float32"]
    assert tw.array([3_000_000_000], "uint32").astype(int).tolist() == [3_000_000_000]


def test_files_and_modules_keep_doubles_as_float(cpu, tmp_path):
    tw.save(tmp_path / "x.safetensors", [tw.array(TIMES), tw.ones(1, "float16")])
    assert [x.dtype for x in tw.load(tmp_path / "x.safetensors", dtype=float)] == ["float64", "float32"]
    assert nn.Linear(1, 1, dtype="float64").to(float).weight.dtype == "float64"


@pytest.mark.parametrize(("kind", "number"), [(int, 2**40 + 1), (int, -(2**31) - 1), (float, 2**24 + 1)])
def test_large_python_integers_get_64_bits(cpu, kind, number):
    made = [tw.array([number], kind), tw.astype(number, kind), tw.sum([number], dtype=kind), tw.full(1, number, kind)]
    made += [tw.full_like([0], number, kind), tw.arange(number, number + 1, dtype=kind)]
    made += [tw.linspace(number, number, 1, dtype=kind)]
    assert [(x.item(), x.dtype) for x in made] == [(number, f"{kind.__name__}64")] * len(made)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tw.array([2**40]),
        lambda: tw.astype([3e9], int),
        lambda: tw.array([3e9]).astype(int),
        lambda: tw.asarray(tw.array([3e9]), int),
        lambda: tw.array(np.float32([3e9]), int),
        lambda: tw.jit(lambda x: x.astype(int))(tw.array([3e9])),
        lambda: tw.jit(lambda n: tw.astype(n, int))(2**40),
    ],
)
def test_what_the_default_integer_cannot_hold_is_refused(backend, call):
    with pytest.raises(OverflowError, match="int64"):
        call().tolist()


# The warning


def test_the_warning_comes_once_and_names_the_choices(gpu):
    tw.set_fallback("warn")
    with pytest.warns(tw.FallbackWarning, match=r'set_default_dtype\("float64"\).*dtype=') as caught:
        tw.fft.fft(tw.exp(tw.ones(3) / TIMES)).sum()
    assert [warning.filename for warning in caught] == [__file__]


def test_no_warning_once_float64_is_the_default(gpu):
    tw.set_fallback("warn")
    tw.set_default_dtype("float64")
    with warnings.catch_warnings(), tw.profile() as profile:
        warnings.simplefilter("error")
        check(tw.ones(3) * TIMES, TIMES)
    assert "Multiply" in profile.fallbacks


# Sparse tensors and scalars

SPOILERS = [(operator.truediv, 0.0), (operator.truediv, NAN), (operator.mul, INF), (operator.mul, NAN)]
DENSE = np.float32([[0, 2], [0, 0]])


@pytest.mark.parametrize("kind", [SparseTensor, IndexedSlices])
@pytest.mark.parametrize(("combine", "number"), [*SPOILERS, (operator.truediv, 0), (operator.truediv, 1e-60)])
def test_a_scalar_makes_nan_of_zeros_that_are_not_stored(backend, kind, combine, number):
    x = kind.from_dense(DENSE)
    with np.errstate(all="ignore"):
        wanted = combine(DENSE, np.float32(number))
    for scalar in (number, np.float64(number), tw.array(number)):
        check(combine(x, scalar).to_dense(), wanted)
    check(tw.jit(lambda x: combine(x, number))(x).to_dense(), wanted)


@pytest.mark.parametrize(("combine", "number"), SPOILERS)
def test_a_traced_scalar_needs_room_for_that(backend, combine, number):
    def with_room(x, scalar):
        with tw.sparse.capacity(4):
            return combine(x, scalar)

    x, jitted = SparseTensor.from_dense(DENSE), tw.jit(combine)
    with np.errstate(all="ignore"):
        wanted = combine(DENSE, np.float32(number))
    for given in (float, tw.array):
        assert jitted(x, given(2.0)).values.tolist() == [combine(2, 2)]
        with pytest.raises(ValueError, match="zeros become NaN"):
            jitted(x, given(number)).to_dense().numpy()
        check(tw.jit(with_room)(x, given(number)).to_dense(), wanted)
    with pytest.raises(ValueError, match="zeros become NaN"):
        tw.vmap(lambda scalar: combine(x, scalar).to_dense())(tw.array([1, number])).numpy()
