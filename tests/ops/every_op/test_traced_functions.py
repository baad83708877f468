"""Under jit and vmap every function gives what it gives in eager code, whatever kind its arguments are of."""

import inspect
import re

import numpy as np
import pytest

import tensorweft as tw
from tests.ops.every_op.test_catalogue import SIZE_FROM_DATA, usual_arguments
from tests.support.catalogue import BINARY, CALLS, each, results
from tests.support.helpers import EXHAUSTIVE, INF, NAN, check

pytestmark = pytest.mark.usefixtures("cpu")

FFTS = [name for name in tw.fft.__all__ if "freq" not in name]
MORE = {
    **each(
        """acos acosh around asarray asin asinh atan atanh atleast_3d erf logsumexp matrix_transpose nancumprod
        permute_dims rint rsqrt sec sigmoid stop_gradient unstack from_dlpack nn.log_softmax nn.relu nn.softmax
        debug.check_numerics unique_all unique_counts unique_inverse unique_values linalg.cond linalg.det linalg.eig
        linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv linalg.matrix_norm linalg.matrix_rank linalg.norm
        linalg.pinv linalg.qr linalg.svd linalg.svdvals linalg.vector_norm"""
        + "".join(f" fft.{name}" for name in FFTS),
        lambda f, x: f(x),
    ),
    **each("astype cast view", lambda f, x: f(x, "int32")),
    **each("cumulative_prod cumulative_sum", lambda f, x: f(x, axis=0, include_initial=True)),
    **each("partition top_k linalg.matrix_power", lambda f, x: f(x, 2)),
    **each("atan2 broadcast_arrays pow remainder squared_difference linalg.solve", lambda f, x: f(x, x.T)),
    **each("add_n concat linalg.multi_dot shape_n", lambda f, x: f([x, x.T])),
    **each("histogram2d list_diff setdiff1d", lambda f, x: f(x[0], x[1])),
    **each("invert invert_permutation", lambda f, x: f(tw.argsort(x[0]))),
    "dense_bincount": lambda f, x: f(x.astype("int32"), x, 5),
    "empty_like": lambda f, x: f(x) * 0,
    "full": lambda f, x: f((2, 4), x[0]),
    "gather": lambda f, x: f(x, x[0].astype("int32") % 4),
    "linalg.cholesky": lambda f, x: f(x @ x.T),
    "linalg.lstsq": lambda f, x: f(x, x[0]),
    "linalg.lstsq of a tall matrix": lambda f, x: f(x[:, :2], x[0]),
    **each("nn.conv1d nn.conv_transpose1d", lambda f, x: f(x, x[..., None], x[0])),
    **each("nn.conv2d nn.conv_transpose2d", lambda f, x: f(x[None], x[None, None, :2])),
    **each("nn.conv3d nn.conv_transpose3d", lambda f, x: f(x[None, None], x[None, None, None, :2])),
    **each(
        """nn.celu nn.elu nn.gelu nn.glu nn.hardsigmoid nn.hardswish nn.hardtanh nn.leaky_relu nn.logsigmoid nn.mish
        nn.normalize nn.relu6 nn.rotary_embedding nn.selu nn.silu nn.softplus nn.softsign""",
        lambda f, x: f(x),
    ),
    **{
        f"nn.{kind}_pool{rank}d": lambda f, x, rank=rank: f(
            x.reshape(-1, *[4 if rank < 3 else 2] * rank), 5 - max(rank, 2)
        )
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
        for rank in (1, 2, 3)
    },
    **each("nn.layer_norm nn.rms_norm nn.group_norm", lambda f, x: f(x, 4, x[0])),
    "nn.batch_norm": lambda f, x: f(x, x[0], x[1], x[2], x[3]),
    "nn.dropout": lambda f, x: f(x, key=1),
    "nn.local_response_norm": lambda f, x: f(x, 3),
    "nn.one_hot": lambda f, x: f(x.astype("int32") % 5, 5),
    "nn.prelu": lambda f, x: f(x - 2, x[0]),
    **each(
        """nn.cosine_similarity nn.huber_loss nn.kl_div nn.l1_loss nn.mse_loss nn.smooth_l1_loss
        nn.binary_cross_entropy_with_logits""",
        lambda f, x: f(x, x.T),
    ),
    **each("nn.cross_entropy nn.nll_loss", lambda f, x: f(x, x[0].astype("int32") % 4, x[1])),
    **each(
        "nn.depth_to_space nn.pixel_shuffle nn.pixel_unshuffle nn.space_to_depth", lambda f, x: f(x.reshape(4, 2, 2), 2)
    ),
    **each("nn.batch_to_space nn.space_to_batch", lambda f, x: f(x, [2], 1)),
    **each("image.flip_left_right image.flip_up_down", lambda f, x: f(x)),
    **each("image.resize nn.interpolate", lambda f, x: f(x[None, None], (3, 5))),
    "gather_nd": lambda f, x: f(x, x[:, :2].astype("int32") % 4),
    "image.crop_and_resize": lambda f, x: f(x[None, None], x / 16, [0] * 4, 2),
    "image.non_max_suppression": lambda f, x: f(x, x[0]),
    "image.non_max_suppression_padded": lambda f, x: f(x, x[0], 3),
    "image.rotate": lambda f, x: f(x[None], x[0, 0]),
    "image.transform": lambda f, x: f(x[None], x[:2].ravel() / 8),
    "nn.binary_cross_entropy": lambda f, x: f(tw.sigmoid(x / 8), x > 2),
    "nn.dilation2d": lambda f, x: f(x[None], x[None, :2, :2]),
    "nn.grid_sample": lambda f, x: f(x[None, None], x.reshape(1, 2, 4, 2) / 8),
    "scatter_nd": lambda f, x: f(x[:, :1].astype("int32") % 4, x, (4, 4)),
    "segment_sum": lambda f, x: f(x, x[0].astype("int32") % 3, 3),
    "nn.dequantize": lambda f, x: f(tw.nn.quantize(x, 4, 4)),
    "nn.embedding": lambda f, x: f(x.astype("int32") % 4, x),
    "nn.linear": lambda f, x: f(x, x.T, x[0]),
    "nn.scaled_dot_product_attention": lambda f, x: f(x, x * 2, x, x[0], is_causal=True),
    "nn.quantize": lambda f, x: tuple(f(x, 8, 4)),
    "reshape without a copy": lambda f, x: f(tw.array(x), -1, copy=False),
    "repeat by counts": lambda f, x: f(x, x[0].astype("int32"), 0),
    "slice": lambda f, x: f(x, [1, 0], [2, -1]),
    "split_sizes": lambda f, x: f(x, [1, 3]),
    "strided_slice": lambda f, x: f(x, [3], [0], [-2]),
}
FROM_DATA = {*SIZE_FROM_DATA, "list_diff", "setdiff1d", "repeat by counts"} | {n for n in MORE if "unique" in n}
FROM_DATA.add("image.non_max_suppression")
ALL = CALLS | MORE


def bound(name):
    function = tw
    for part in name.split()[0].split("."):
        function = getattr(function, part)
    return lambda *xs: results(ALL[name](function, *xs))


def agree(got, wanted):
    for result, want in zip(results(got), results(wanted), strict=True):
        check(result, want, rtol=1e-5, atol=1e-6)


@pytest.mark.completeness
def test_no_function_is_left_out():
    namespaces = {"": tw, "fft.": tw.fft, "image.": tw.image, "linalg.": tw.linalg, "nn.": tw.nn}
    tested = {name.split()[0].split(".")[-1] for name in (*ALL, *PARAMETERS)}
    no_operands = """arange bartlett blackman broadcast_gradient_args broadcast_shapes can_cast empty eye finfo hamming
        hanning identity iinfo isdtype ndim ones size tri vectorize zeros"""
    for namespace in namespaces.values():
        functions = {name: getattr(namespace, name) for name in namespace.__all__}
        ops = {name for name, f in functions.items() if inspect.isfunction(f) and ".ops." in f.__module__}
        assert ops - tested - set(no_operands.split()) == set(), "Add a call of each to MORE."


@pytest.mark.parametrize("name", ALL)
def test_tensors_and_arrays(name):
    function, arrays = bound(name), usual_arguments(name, 4)
    wide = [array.astype(np.float64 if array.dtype.kind == "f" else np.int64) for array in arrays]
    tensors, others = list(map(tw.array, arrays)), [tw.array(array[::-1, ::-1]) for array in arrays]
    stacks = [tw.stack(pair) for pair in zip(tensors, others, strict=True)]
    if name in FROM_DATA:
        for attempt in (lambda: tw.jit(function)(*tensors), lambda: tw.vmap(function)(*stacks)):
            with pytest.raises(TypeError, match=r"test_traced_functions.py:\d+ needs the elements|catalogue.py:\d+"):
                attempt()
        return
    jitted = tw.jit(function)
    rarer = [others, arrays, [tensors[0], *wide[1:]], [*wide[:-1], tensors[-1]]] if EXHAUSTIVE else []
    for given in (tensors, [*tensors[:-1], wide[-1]], *rarer):
        agree(jitted(*given), function(*given))
    wanted = [tw.stack(pair) for pair in zip(function(*tensors), function(*others), strict=True)]
    agree(tw.vmap(function)(*stacks), wanted)


NUMBERS = [2, 0.5, np.float64(1.5), np.int16(3), True, 1 + 2j]


WHOLE = "bitwise|shift|gcd|lcm|ldexp"
# The catalogue's calls index their operands, or ask for their length. Here a number goes in as it is.
WITH_NUMBERS = {
    **each("convolve correlate", lambda f, a, b: f(tw.ravel(a), tw.ravel(b))),
    "digitize": lambda f, a, b: f(a, tw.sort(b, None)),
    "searchsorted": lambda f, a, b: f(tw.sort(a, None), b),
    **each("geomspace linspace logspace", lambda f, a, b: f(a, b, 3)),
    "interp": lambda f, a, b: f(a, [0, 4], [1, 3]) + f([-1, 9], [0, 4], [1, 3], tw.max(b)),
    "einsum": lambda f, a, b: f("...,...", a, b),
    "select": lambda f, a, b: f([np.eye(2, dtype=bool)], [a], b),
    "tensordot": lambda f, a, b: f(a, b, 0),
    "where": lambda f, a, b: f(np.eye(2, dtype=bool), a, b),
}
NEED_AXES = {"concatenate", "cross", "matmul", "vecdot"}
UNARY_NEED_AXES = """argpartition array_split broadcast_to diag diagonal diff expand_dims histogram hsplit meshgrid
    moveaxis pad rot90 slogdet sort split swapaxes take take_along_axis trace trapezoid tril triu unravel_index
    vander vsplit"""


def outcome(function, given):
    try:
        return results(function(*given))
    except (TypeError, ValueError, IndexError, RuntimeWarning) as error:
        return error


@pytest.mark.parametrize("name", sorted(BINARY.keys() - FROM_DATA - NEED_AXES))
def test_numbers(name):
    """What eager code refuses, jit refuses alike. But each function takes some of the cases."""
    call, chosen = WITH_NUMBERS.get(name, BINARY[name]), getattr(tw, name.split()[0])
    dtypes = ["float16", "int8"] if EXHAUSTIVE else ["int8" if re.search(WHOLE, name) else "float16"]
    xs = [tw.array([[1, 2], [3, 1]], dtype) for dtype in dtypes]
    cases = [case for n in NUMBERS for case in [(n, n), *((x, n) for x in xs), *((n, x) for x in xs)]]
    assert agreeing(lambda a, b: call(chosen, a, b), cases)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - BINARY.keys() - FROM_DATA - set(UNARY_NEED_AXES.split())))
def test_a_number_alone(name):
    assert agreeing(bound(name), [(number,) for number in NUMBERS])


@pytest.mark.parametrize("name", ["geomspace", "linspace", "logspace"])
def test_samples_between_numbers_have_the_precision_that_is_asked_for(name):
    check(
        tw.jit(lambda a, b: getattr(tw, name)(a, b, 4, dtype="float64"))(0.1, 0.7),
        getattr(np, name)(0.1, 0.7, 4),
        1e-14,
    )


@pytest.mark.parametrize("name", sorted(NEED_AXES))
def test_a_number_where_axes_are_needed(name):
    def function(a, b):
        return tw.concatenate([a, b]) if name == "concatenate" else getattr(tw, name)(a, b)

    for given in [(2, 2), (tw.ones((3, 3)), 2), (2, tw.ones((3, 3)))]:
        for each_way in (function, tw.jit(function)):
            with pytest.raises(ValueError, match=rf"^{name}: .*\(\)"):
                each_way(*given)


def agreeing(function, cases):
    """The number of cases that give a result."""
    count = 0
    for given in cases:
        wanted, got = outcome(function, given), outcome(tw.jit(function), given)
        if isinstance(wanted, Exception):
            assert type(got) is type(wanted), (given, wanted)
        else:
            assert not isinstance(got, Exception), (given, got)
            agree(got, wanted)
            count += 1
    return count


def draws(method):
    return lambda x, *parameters: getattr(tw.random.default_rng(1), method)(*parameters, size=3)


BYTES = np.uint8([0, 7, 255])
PARAMETERS = {
    "clip": (tw.clip, (1, 2.5), (2, 3.0)),
    "clip beyond the dtype": (lambda x, *ends: tw.clip(tw.array(BYTES), *ends), (-1, 300), (1, 9)),
    "less beyond the dtype": (lambda x, n: tw.array(BYTES) < n, (-1,), (300,), (8,)),
    "equal to a fraction": (lambda x, n: tw.array([2**24, 2**24 + 1]) == n, (2.0**24,), (0.5,), (NAN,)),
    "greater than a fraction": (lambda x, n: n > tw.array([2**24, 2**24 + 1]), (2**24 + 0.5,), (INF,), (-1e30,)),
    "equal as a method": (lambda x, n: x.equal(n), (1,), (2,)),
    "power": (tw.power, (2,), (-1,)),
    "full": (
        lambda x, n: [tw.full(2, n), tw.full_like(x, n), tw.array([n, 1]), tw.array(n, "float64")],
        (0.1,),
        (2.0,),
    ),
    "result_type": (lambda x, n: tw.zeros(1, tw.result_type(x.astype("float16"), n)), (0.5,), (1.0,)),
    "where": (lambda x, a, b: tw.where(x > 2, a, b), (1, 2.0), (0, -INF)),
    "nan_to_num": (lambda x, n: tw.nan_to_num(x * NAN, nan=n), (1.0,), (2.0,)),
    "isclose": (lambda x, *limits: tw.isclose(x, 2, *limits), (0.0, 1.0), (0.1, 0.0)),
    "sum": (lambda x, n: [x.sum(initial=n), x.max(initial=n), x.prod(0, initial=n)], (1,), (50,)),
    "var": (lambda x, n: [x.var(ddof=n), tw.nanstd(x, ddof=n), x.std(correction=n), tw.cov(x, ddof=n)], (1,), (2,)),
    "pad": (lambda x, n: [tw.pad(x, 1, constant_values=n), tw.pad(x, 2, "linear_ramp", end_values=(n, 0))], (1,), (2,)),
    "quantile": (lambda x, q: [tw.quantile(x, q), tw.quantile(x.ravel()[:11], q, method="higher")], (0.3,), (0.6,)),
    "percentile": (lambda x, q: tw.percentile(x, q, 0), (np.array([10, 50]),), (np.array([0, 100]),)),
    "histogram": (lambda x, *ends: tw.histogram(x, 3, ends), (0, 9), (1, 4)),
    "histogram with edges": (tw.histogram, (np.array([0.0, 2.5, 9.0]),), (np.array([1.0, 1.5, 2.0]),)),
    "digitize": (tw.digitize, (np.array([0.0, 2.5]),), (np.array([3.0, 1.5]),)),
    "searchsorted": (lambda x, n: tw.searchsorted(tw.array(BYTES), n), (300,), (7,)),
    "gradient": (tw.gradient, (0.5,), (2.0,)),
    "gradient by coordinates": (lambda x, at: tw.gradient(x[0], at), (np.arange(4.0) ** 2,), (np.arange(4.0) + 1e8,)),
    "trapezoid": (lambda x, n: tw.trapezoid(x.astype("float16"), dx=n), (0.5,), (2.0,)),
    "diff": (lambda x, n: tw.diff(x, prepend=n), (0,), (1,)),
    "interp": (
        lambda x, a, b: [tw.interp(x, [2, 3], [0, 1], a), tw.interp(x, [2, 3], [0, 1], period=b)],
        (5, 4),
        (6, -3),
    ),
    "linspace": (
        lambda x, *ends: [*tw.linspace(*ends, 4, retstep=True), tw.linspace(*ends, 4, dtype=int)],
        (0, 9),
        (1, 3),
    ),
    "logspace": (lambda x, a, b: [tw.logspace(a, b, 3, base=b), tw.geomspace(a, b, 3)], (1, 2), (2, 3)),
    "kaiser": (lambda x, beta: tw.kaiser(4, beta), (1.0,), (5.0,)),
    "fftfreq": (lambda x, d: tw.fft.fftfreq(4, d), (0.5,), (2.0,)),
    "rfftfreq": (lambda x, d: tw.fft.rfftfreq(4, d), (0.5,), (2.0,)),
    "offsets in an array": (lambda x, at: x[at[1] : at[1] + 2] * at[::-1][0], (np.array([0, 1]),), (np.array([1, 2]),)),
    "take": (lambda x, at: [x.take(at), x[at], x.at[at].add(1), x.take(at, mode="wrap")], (np.array([1, -1]),), (2,)),
    "unravel_index": (lambda x, n: tw.unravel_index(n, (2, 3)), (1,), (5,)),
    "assignment": (lambda x, n: [x.at[0].set(n), x.astype("int8").at[x > 2].set(n)], (1.5,), (2.0,)),
    "masked assignment": (lambda x, mask: x.at[mask].set(0), (np.eye(4, dtype=bool),), (np.tri(4, dtype=bool),)),
    "round": (lambda x, n: tw.round(x / 7 * n, 2), (1,), (2,)),
    "pinv": (
        lambda x, n: [tw.linalg.pinv(x, n), tw.linalg.matrix_rank(x, n), *tw.linalg.lstsq(x, x, n)],
        (0.6,),
        (-1.0,),
    ),
    "uniform": (lambda x, *ends: [tw.random.uniform(3, *ends, seed=0), draws("uniform")(x, *ends)], (0, 1), (2, 5)),
    "normal": (lambda x, *given: [tw.random.normal(3, *given, seed=0), draws("normal")(x, *given)], (0, 1), (2, 5)),
    "normal of float64": (draws("normal"), (np.float64(1), np.ones(3)), (np.float64(2), np.ones(3))),
    "integers": (draws("integers"), (0, 10), (5, 100)),
    "bernoulli": (draws("bernoulli"), (0.1,), (0.9,)),
    "choice": (lambda x, p: tw.random.default_rng(1).choice(x, 3, p=p), (np.full(4, 0.25),), (np.eye(4)[1],)),
    "permutation": (lambda x, n: tw.random.default_rng(1).permutation(x + n), (1,), (2,)),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    function, *cases = PARAMETERS[name]
    x, jitted = tw.array(usual_arguments("abs", 4)[0]), tw.jit(lambda *xs: function(*xs))
    for parameters in cases:
        agree(jitted(x, *parameters), function(x, *parameters))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [(lambda n: tw.arange(3) ** n, 2, -1), (lambda q: tw.quantile(tw.arange(3), q), 0.5, 2.0)],
)
def test_numbers_are_checked_on_each_call(function, good, bad):
    jitted = tw.jit(function)
    agree(jitted(good), function(good))
    with pytest.raises(ValueError, match=r"negative powers|must lie"):
        jitted(bad)


@pytest.mark.parametrize("function", [tw.zeros, tw.arange, tw.hanning, tw.fft.fftfreq, lambda n: tw.ones(2).sum(n)])
def test_a_length_or_an_axis_must_be_static(function):
    with pytest.raises(TypeError, match="static_argnums"):
        tw.jit(lambda n: function(n))(1)
