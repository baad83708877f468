"""ONNX models in 16-bit floats, integers that meet floats, and the phase of a spectrum."""

import decimal

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, on_host, rounded, sample, widened
from tests.support.onnx_models import check_outputs, onnxruntime_outputs, parsed

CENTERED = "m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)"
OVER_SPREAD = "v = ReduceMean<axes = [-1]>(s)  e = Add(v, small)  r = Sqrt(e)"
HEADS = "h = Reshape(x, halves)  q = Transpose<perm = [0, 2, 1, 3]>(h)  k = Transpose<perm = [0, 2, 3, 1]>(h)"
GRAPHS = {
    "layer norm with no weights": f"{CENTERED}  s = Pow(d, two)  {OVER_SPREAD}  y = Div(d, r)",
    "layer norm by a product": f"{CENTERED}  s = Mul(d, d)  {OVER_SPREAD}  n = Div(d, r)  y = Mul(n, row)",
    "RMS norm": f"s = Mul(x, x)  {OVER_SPREAD}  i = Reciprocal(r)  n = Mul(x, i)  y = Mul(row, n)",
    "a square that is moved": "s = Mul(x, x)  t = Transpose(s)  c = Concat<axis = 0>(t, t)  y = Sqrt(c)",
    "a square that is picked": "s = Mul(x, x)  c = Less(s, two)  p = Where(c, two, s)  y = Sqrt(p)",
    "layer norm in one node": "y = LayerNormalization(x, row, row)",
    "softmax": "y = Softmax(x)",
    "two layers": "p = MatMul(x, w)  s = Mul(p, p)  q = MatMul(s, w)  y = Mul(q, small)",
    "a Gram matrix": "f = Flatten<axis = 2>(x)  y = Gemm<transB = 1, alpha = 0.0625>(f, f)",
    "attention": f"""{HEADS}  s = MatMul(q, k)  t = Mul(s, small)  p = Softmax(t)  a = MatMul(p, q)
        y = Transpose<perm = [0, 2, 1, 3]>(a)""",
    "a cache": "p = MatMul(x, w)  y = Concat<axis = 1>(x, p)",
    "convolution": "c = Conv(x, taps)  r = Relu(c)  y = MaxPool<kernel_shape = [2]>(r)",
    "pooling": "y = AveragePool<kernel_shape = [3]>(x)",
}
OUTLIERS = sample((2, 3, 8)) + np.float32(700) * (np.arange(8) == 2)  # whose squares pass 65,504


@on_host
def typed_graph(name, dtype):
    """With weights that every one of the dtypes holds."""
    import onnx

    code = {"float32": "float"}.get(dtype, dtype)
    text = f"main({code}[2, 3, 8] x) => ({code}[] y) <int64[4] halves = {{2, 3, 2, 4}}> {{ {GRAPHS[name]} }}"
    model = onnx.load_from_string(parsed(text, 17))
    weights = {"two": 2, "small": 2**-14, "row": sample(8), "w": sample((8, 8)), "taps": sample((4, 3, 2))}
    for key, x in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rounded(rounded(x, "bfloat16"), dtype), key))
    return model.SerializeToString()


def in_float32(name, x):
    return onnxruntime_outputs(typed_graph(name, "float32"), {"x": rounded(x, "float32")})[0]


def dispatches(function, *arguments):
    function(*arguments)
    with tw.profile() as profile:
        function(*arguments)
    return profile.dispatches


@pytest.mark.parametrize(
    ("backend", "dtype", "ulp"),
    [("cpu", "float16", 2**-10), ("cpu", "bfloat16", 2**-7), ("webgpu", "float16", 2**-10)],
    indirect=["backend"],
)
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_of_halves_rounds_once(backend, name, dtype, ulp):
    model, x = tw.onnx.load(typed_graph(name, dtype)), rounded(OUTLIERS, dtype)
    want = rounded(in_float32(name, x), dtype)
    assert np.isfinite(widened(want)).all()
    for function in [tw.jit(model)] + [model] * (backend == "cpu"):
        check(function({"x": tw.array(x)})["y"], want, ulp, 1e-6)


@pytest.mark.parametrize("name", GRAPHS)
def test_halves_take_no_more_passes_than_float32(gpu, name):
    half, single = (
        dispatches(tw.jit(tw.onnx.load(typed_graph(name, dtype))), {"x": tw.array(OUTLIERS, dtype)})
        for dtype in ("float16", "float32")
    )
    assert 0 < half <= single


@pytest.mark.parametrize("last", ["Identity(all)", "Slice(all, one, end)", "Cast<to = 10>(all)", "Unsqueeze(all, one)"])
def test_a_cache_is_never_widened(cpu, last):
    text = f"""main(float16[n] past, float16[1] x) => (float16[] y) <int64[1] one = {{1}}, int64[1] end = {{9999}}>
        {{ new = Add(x, x)  all = Concat<axis = 0>(past, new)  y = {last} }}"""
    model = tw.onnx.load(parsed(text))
    graph = tw.jit(model).lower({"past": tw.ones(2000, "float16"), "x": tw.ones(1, "float16")})
    assert "float16[2001]" in str(graph) and "float32[200" not in str(graph)


def test_halves_have_gradients_and_batches(cpu):
    name, x = "layer norm by a product", OUTLIERS.astype("float16")
    half, single = (tw.onnx.load(typed_graph(name, dtype)) for dtype in ("float16", "float32"))
    got, want = (
        tw.grad(lambda feeds, model=model: model(feeds)["y"].sum())({"x": tw.array(x, dtype), **model.weights})
        for model, dtype in ((half, "float16"), (single, "float32"))
    )
    for key in ("x", "row"):
        check(got[key], want[key].numpy().astype("float16"), 2e-3, 1e-6)
    batch = np.stack([x, -x])
    want = np.stack([in_float32(name, each) for each in batch]).astype("float16")
    check(tw.vmap(half)({"x": tw.array(batch)})["y"], want, 1e-3)


HALVES = {
    "a cast there and back rounds": "main(float[3] f) => (float[] y) { h = Cast<to = 10>(f)  y = Cast<to = 1>(h) }",
    "so does CastLike": "main(float[3] f) => (float[] y) { h = Cast<to = 10>(f)  y = CastLike(h, f) }",
    "a cast upward keeps a wide value": "main(float16[3] h) => (float[] y) { s = Mul(h, h)  y = Cast<to = 1>(s) }",
    "an output overflows, and not what follows it": """main(float16[3] h) => (float16[] s, float16[] y)
        { s = Mul(h, h)  y = Sqrt(s) }""",
    "a cast that changes nothing does not round": """main(float16[3] h) => (float[] y)
        { s = Mul(h, h)  same = Cast<to = 10>(s)  y = Cast<to = 1>(same) }""",
    "IsInf sees the overflow": "main(float[3] f) => (bool[] y) { h = Cast<to = 10>(f)  y = IsInf(h) }",
    "the greatest is found before rounding": """main(float16[3] h) => (float16[] y, int64[] at, int64[] first)
        <float16[3] big = {29000, 0, 29100}, int64[1] k = {1}>
        { a = Add(h, big)  s = Mul(a, a)  top, at = TopK(s, k)  y = Sqrt(top)  first = ArgMax(s) }""",
    "FusedMatMul scales first": """main(float16[3] h) => (float16[] y)
        { y = com.microsoft.FusedMatMul<alpha = 0.0625>(h, h) }""",
    "statistics are float32": """main(float16[3] h) => (float16[] y, float[] mean)
        { y, mean = LayerNormalization(h, h) }""",
}


@pytest.mark.parametrize("name", HALVES)
def test_where_halves_are_rounded(cpu, name):
    model = tw.onnx.load(data := parsed(HALVES[name]))
    values = {"f": np.array([0.1, 700.1, 1e6], "float32"), "h": np.array([0.1, 700, -3], "float16")}
    feeds = {key: values[key] for key in model.inputs}
    for got, want in zip(model(feeds).values(), onnxruntime_outputs(data, feeds), strict=True):
        check(got, want, 1e-3 if want.dtype == np.float16 else 1e-6)


def power(a, b):
    a, b = np.asarray(a), np.asarray(b)
    types = (x.dtype.name.replace("float32", "float") for x in (a, b))
    data = parsed("main({0}[] a, {1}[] b) => ({0}[] y) {{ y = Pow(a, b) }}".format(*types))
    return tw.onnx.load(data)({"a": tw.array(a), "b": tw.array(b)})["y"]


def test_an_integer_to_a_whole_float_power_is_exact(backend):
    pairs = (7, 9), (46340, 2), (-3, 39), (2**53 + 1, 1), (0, 0), (-1, -3), (5, -1)
    a, b = zip(*pairs, strict=True)
    want = [x**n if n >= 0 else int(x**n) for x, n in pairs]
    check(power(np.array(a, "int64"), np.array(b, "float32")), np.array(want, "int64"))


def test_an_integer_to_a_fractional_power_is_truncated(backend):
    rng = np.random.default_rng(0)
    roots = rng.integers(2, 2**22, 20)
    a = np.array([*roots**2, *roots**2 - 1, 81, 4, 1, 0, 9, *rng.integers(2, 10**6, 200)], "int64")
    b = np.array([0.5] * 40 + [0.25, 15.5, 2.5, 0.5, -0.5, *rng.uniform(0, 2, 200)], "float32")
    want = [int(decimal.Decimal(x) ** decimal.Decimal(n)) for x, n in zip(a.tolist(), b.tolist(), strict=True)]
    check(power(a, b), np.array(want, "int64"))


def test_an_odd_exponent_that_float32_cannot_hold_keeps_the_sign(backend):
    check(power(np.float32([-1, -1]), np.array([2**24 + 1, 2**24 + 2], "int64")), np.float32([-1, 1]))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("y = ReduceL2<keepdims = 0>(x)", 2**25 + 1),
        ("y = ReduceLogSumExp<keepdims = 0>(x)", 2**25 + 1),
        ("y = Gemm<transB = 1, alpha = 3.0, beta = 2.0>(ones, x, x)", [[5 * 2**25 + 17, 3 * 2**25 + 23]]),
    ],
)
def test_integers_do_not_pass_through_float32(backend, text, want):
    model = tw.onnx.load(parsed(f"main(int32[1, 2] x) => (int32[] y) <int32[1, 2] ones = {{1, 1}}> {{ {text} }}"))
    check(model({"x": tw.array([[2**25 + 1, 4]])})["y"], np.array(want, "int32"))


def test_a_norm_of_integers_whose_squares_overflow_is_refused(backend):
    model = tw.onnx.load(parsed("main(int64[2] x) => (int64[] y) { y = ReduceL2(x) }"))
    with pytest.raises(OverflowError, match=r"ReduceL2: the sum .* is 2\.[45].*e\+19"):
        model({"x": tw.array([3 * 10**9, 4 * 10**9], "int64")})["y"].numpy()


def test_an_arctangent_of_a_quotient_has_a_value_at_the_origin(backend):
    data = parsed("main(float[n] y, float[n] x) => (float[] q, float[] angle) { q = Div(y, x)  angle = Atan(q) }")
    y, x = np.float32([[1, 1, -1, -1, 2, -2, 2, 0, np.nan, 0], [3, -3, 3, -3, 0, 0, -0.0, -1, 1, 0]])
    want = onnxruntime_outputs(data, {"y": y, "x": x})
    assert np.isnan([each[-1] for each in want]).all()
    want[1][-1] = 0
    check_outputs(tw.onnx.load(data)({"y": tw.array(y), "x": tw.array(x)}), want)


PHASE = """main(float[1, 24, 1] signal) => (float[] phase)
    <int64 step = {4}, int64 length = {4}, int64 first = {0}, int64 second = {1},
     float zero = {0}, float pi = {3.14159274}>
    { bins = STFT(signal, step, "", length)  x = Gather<axis = 3>(bins, first)  y = Gather<axis = 3>(bins, second)
      q = Div(y, x)  a = Atan(q)  up = Add(a, pi)  down = Sub(a, pi)  above = Greater(y, zero)  left = Less(x, zero)
      turned = Where(above, up, down)  phase = Where(left, turned, a) }"""


def test_an_exported_atan2_gives_the_phase_of_a_spectrum(backend):
    """In silence, and in the first and last bins, which are real."""
    frames = np.float32([[0, 0, 0, 0], [1, 1, 1, 1], [-1, -1, -1, -1], [-1, 1, -1, 1], [0, 1, 0, -1], [1, -2, 3, 5]])
    want = np.angle(np.fft.rfft(frames) + 0.0).astype("float32")[None]
    check_outputs(tw.onnx.load(parsed(PHASE))({"signal": tw.array(frames.reshape(1, -1, 1))}), [want])
