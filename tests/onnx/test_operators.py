"""Against onnxruntime, what the node tests leave out: old opsets, quantization, com.microsoft, and whole graphs."""

from typing import NamedTuple

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import on_host, sample
from tests.support.onnx_models import check_outputs, onnxruntime_outputs

both = pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)


class Stored(NamedTuple):
    """An initializer, in the type of that name if it has one."""

    array: np.ndarray
    type: str = ""


def f(*shape, seed=0):
    return sample(shape, seed=seed + sum(shape))


def u8(*shape, below=256, dtype="uint8"):
    return (sample(shape, "uint8", sum(shape)).astype(int) % below).astype(dtype)


def ints(*numbers, dtype="int64"):
    return np.array(numbers, dtype)


def scales(*shape):
    return np.asarray(abs(f(*shape)) / 50 + 0.01, "float32")


def node(operator, *inputs, opset=21, outputs="y", **attributes):
    return operator, inputs, opset, outputs, attributes


def ms(operator, *inputs, **options):
    return node(f"com.microsoft.{operator}", *inputs, **options)


def n_bits(bits, K, *rest, block_size=16, dtype="float32"):
    blocks = -(-K // block_size)
    weights = Stored(u8(6, blocks, block_size * bits // 8)), Stored(scales(6 * blocks).astype(dtype))
    return ms("MatMulNBits", f(2, 3, K).astype(dtype), *weights, *rest, K=K, N=6, bits=bits, block_size=block_size)


def grouped(length, past, lasts, *rest, **options):
    cache = f(len(lasts), 2, past, 16), f(len(lasts), 2, past, 16, seed=1)
    qkv = f(len(lasts), length, 64), f(len(lasts), length, 32), f(len(lasts), length, 32, seed=1)
    lengths = ints(*lasts, dtype="int32"), Stored(np.array(max(lasts) + 1, "int32"))
    return ms(
        "GroupQueryAttention", *qkv, *cache, *lengths, *rest, num_heads=4, kv_num_heads=2, outputs="y k v", **options
    )


def recurrent(operator, gates, *rest, **options):
    weights = f(2, 3 * gates, 4), f(2, 3 * gates, 3), f(2, 6 * gates)
    lengths = ints(5, 2, dtype="int32")
    return node(
        operator,
        f(5, 2, 4),
        *weights,
        lengths,
        f(2, 2, 3),
        *rest,
        hidden_size=3,
        direction="bidirectional",
        outputs="y h",
        **options,
    )


IMAGE, ZERO, ANGLES = f(2, 4, 5, 6), np.array(120, "uint8"), (np.cos(f(9, 8)), np.sin(f(9, 8)))
PADDING = np.array([[1, 1, 1], [1, 1, 0]], "int32")
NODES = {
    "Softmax 11": node("Softmax", IMAGE, opset=11),
    "LogSoftmax 11": node("LogSoftmax", IMAGE, opset=11, axis=2),
    "Hardmax 11": node("Hardmax", IMAGE, opset=11, axis=-2),
    "Slice 9": node("Slice", IMAGE, opset=9, starts=[1, -4], ends=[2**63 - 1, -1], axes=[1, 3]),
    "Slice backwards": node(
        "Slice", IMAGE, *(Stored(ints(*x)) for x in [(-9, 99), (-(2**63), -(2**63)), (1, 2), (-1, -2)])
    ),
    "Clip 7": node("Clip", IMAGE, opset=7, min=-0.5),
    "Pad 7": node("Pad", IMAGE, opset=7, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=3.0),
    "Split 11": node("Split", IMAGE, opset=11, split=[1, 3], axis=1, outputs="a b"),
    "Concat of nothing": node("Concat", f(0, 2), f(0, 3), axis=1),
    "Squeeze 11": node("Squeeze", f(1, 3, 1), opset=11, axes=[-1]),
    "Unsqueeze 11": node("Unsqueeze", f(3), opset=11, axes=[0, -1]),
    "ReduceSum 11": node("ReduceSum", IMAGE, opset=11, axes=[1, 3], keepdims=0),
    "ReduceMean of integers": node("ReduceMean", ints([-7, 2], [5, 2], dtype="int32"), opset=13, axes=[1]),
    "TopK 9": node("TopK", IMAGE, opset=9, k=2, axis=2, outputs="y at"),
    "Dropout 7": node("Dropout", IMAGE, opset=7, ratio=0.3),
    "Upsample 7": node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    "Resize 10": node("Resize", IMAGE, Stored(ints(1, 1, 0.6, 1.7, dtype="float32")), opset=10),
    "Resize 11": node("Resize", IMAGE, *[Stored(f(0))] * 2, Stored(ints(2, 4, 3, 9)), opset=11, mode="cubic"),
    "RoiAlign 10": node(
        "RoiAlign",
        IMAGE,
        ints([0, 1, 4, 3], [2, 2, 9, 2.5], dtype="float32"),
        ints(1, 0),
        opset=10,
        output_height=2,
        output_width=3,
        sampling_ratio=2,
    ),
    "GroupNormalization": node("GroupNormalization", IMAGE, f(4), f(4, seed=1), num_groups=2),
    "Conv": node("Conv", IMAGE, f(6, 2, 2, 3), f(6), group=2, strides=[2, 2], auto_pad="SAME_LOWER"),
    "ConvTranspose": node("ConvTranspose", IMAGE, f(4, 3, 3, 2), f(6), group=2, strides=[2, 1], auto_pad="SAME_LOWER"),
    "MaxPool": node("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 1], storage_order=1, outputs="y at"),
    "Div of integers": node("Div", ints(-7, 7, -7, 2**40), ints(2, -2, -2, -3)),
    "ScatterND by products": node("ScatterND", f(3, 2), ints([1], [-2], [0], [1], [1]), f(5, 2), reduction="mul"),
    "NonMaxSuppression": node(
        "NonMaxSuppression", f(2, 9, 4), f(2, 3, 9), Stored(ints(4)), Stored(scales(1) + 0.1), Stored(scales(1))
    ),
    "RNN": recurrent(
        "RNN", 1, activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.1, 0.3], activation_beta=[0.2, 0.2]
    ),
    "GRU": recurrent("GRU", 3, linear_before_reset=1, clip=1.5),
    "LSTM": recurrent("LSTM", 4, f(2, 2, 3, seed=1), f(2, 9), clip=2.0),
    "LSTM with tied gates": recurrent("LSTM", 4, input_forget=1),
    "QuantizeLinear by axis": node("QuantizeLinear", IMAGE, scales(5), u8(5, dtype="int8"), axis=2),
    "QuantizeLinear in blocks": node("QuantizeLinear", f(3, 7), scales(3, 2), u8(3, 2), axis=1, block_size=4),
    "DequantizeLinear of int32": node("DequantizeLinear", ints(2**20, -5, dtype="int32"), scales(2), axis=0),
    "DequantizeLinear of int4": node(
        "DequantizeLinear",
        Stored(u8(7, 3, below=16, dtype=int) - 8, "INT4"),
        scales(2, 3),
        Stored(u8(2, 3, below=8), "INT4"),
        axis=0,
        block_size=4,
    ),
    "DequantizeLinear of float8": node("DequantizeLinear", Stored(f(9), "FLOAT8E4M3FN"), scales()),
    "DynamicQuantizeLinear": node("DynamicQuantizeLinear", IMAGE, outputs="y scale zero"),
    "DynamicQuantizeLinear of zeros": node("DynamicQuantizeLinear", 0 * IMAGE, outputs="y scale zero"),
    "MatMulInteger": node("MatMulInteger", u8(2, 3, 999), u8(999, 4), ZERO, u8(4)),
    "MatMulInteger of many rows": node("MatMulInteger", u8(2, 36, 48), u8(48, 36), None, u8(36)),
    "MatMulInteger of int8": node("MatMulInteger", *(u8(*s).view("int8") for s in [(36, 48), (48, 36), (1,)])),
    "QLinearMatMul": node("QLinearMatMul", u8(3, 9), scales(), ZERO, u8(9, 4), scales(4), u8(4), 9 * scales(), ZERO),
    "ConvInteger": node("ConvInteger", u8(2, 4, 5, 5), u8(6, 2, 3, 3), ZERO, ZERO, group=2, pads=[1, 0, 2, 1]),
    "QLinearConv": node(
        "QLinearConv",
        u8(2, 4, 5, 5),
        scales(),
        ZERO,
        u8(3, 4, 2, 2),
        scales(3),
        ZERO.repeat(3),
        9 * scales(),
        ZERO,
        u8(3, dtype="int32"),
        pads=[1, 1, 0, 0],
    ),
    "MatMulNBits": n_bits(4, 64, block_size=32),
    "MatMulNBits with zero points and a short block": n_bits(4, 40, Stored(u8(12)), None, f(6)),
    "MatMulNBits with float zero points": n_bits(4, 32, Stored(u8(12, below=16, dtype="float32"))),
    # With groups, onnxruntime ignores zero points that are packed.
    "MatMulNBits with shuffled groups": n_bits(
        4, 32, u8(12, below=16, dtype="float32"), u8(32, below=2, dtype="int32")
    ),
    "MatMulNBits in float16": n_bits(4, 32, dtype="float16"),
    "MatMulNBits of 8": n_bits(8, 32, Stored(u8(12))),
    "MatMulNBits of 2": n_bits(2, 64, block_size=32),
    "GatherBlockQuantized of bytes": ms(
        "GatherBlockQuantized", Stored(u8(5, 16)), ints([4, 0]), scales(5, 2), block_size=16
    ),
    "GatherBlockQuantized of uint4": ms(
        "GatherBlockQuantized",
        Stored(u8(5, 32, below=16), "UINT4"),
        ints(4, 1),
        scales(5, 2),
        Stored(u8(5, 2, below=16), "UINT4"),
        block_size=16,
    ),
    "MatMulIntegerToFloat": ms("MatMulIntegerToFloat", u8(3, 9), u8(9, 4), scales(), scales(4), ZERO, u8(4), f(4)),
    "DynamicQuantizeMatMul": ms("DynamicQuantizeMatMul", f(3, 9), u8(9, 4), scales(), ZERO, f(4)),
    "QLinearAdd": ms("QLinearAdd", u8(3, 4), scales(), ZERO, u8(4), 3.1 * scales(), ZERO, 2.37 * scales(), ZERO),
    "QLinearMul": ms("QLinearMul", u8(3, 4), scales(), ZERO, u8(4), 3.1 * scales(), ZERO, 2.37 * scales(), ZERO),
    "QLinearSigmoid": ms("QLinearSigmoid", u8(3, 9), scales(), ZERO, scales() / 3, None),
    "QLinearLeakyRelu": ms("QLinearLeakyRelu", u8(3, 9), scales(), ZERO, 1.37 * scales(), ZERO, alpha=0.3),
    "QLinearSoftmax": (
        *ms("QLinearSoftmax", u8(3, 2, 5), scales(), ZERO, np.float32(1 / 256), np.uint8(0))[:4],
        {"axis": 1, "opset": 11},
    ),
    "QLinearConcat": ms(
        "QLinearConcat", 1.37 * scales(), ZERO, u8(3, 2), scales(), ZERO, u8(3, 4), 3.1 * scales(), ZERO, axis=1
    ),
    "QLinearWhere": ms(
        "QLinearWhere", f(3, 4) > 0, u8(3, 4), scales(), ZERO, u8(4), 3.1 * scales(), ZERO, 2.37 * scales(), ZERO
    ),
    "QLinearAveragePool": ms(
        "QLinearAveragePool",
        u8(1, 5, 5, 2),
        scales(),
        ZERO,
        scales() / 1.37,
        ZERO,
        channels_last=1,
        kernel_shape=[3, 2],
    ),
    "DynamicQuantizeLSTM": ms(
        "DynamicQuantizeLSTM",
        f(5, 1, 4),
        u8(2, 4, 12),
        u8(2, 3, 12),
        f(2, 24),
        *[None] * 4,
        scales(2),
        u8(2),
        scales(2, 12),
        np.full((2, 12), ZERO),
        hidden_size=3,
        direction="bidirectional",
        outputs="y h c",
    ),
    "QLinearGlobalAveragePool": ms(
        "QLinearGlobalAveragePool", u8(2, 3, 3, 5), scales(), ZERO, scales() / 2, ZERO, channels_last=0
    ),
    "QGemm": ms(
        "QGemm",
        u8(3, 9),
        scales(),
        ZERO,
        u8(4, 9),
        scales(4),
        u8(4),
        u8(4, dtype="int32"),
        9 * scales(),
        ZERO,
        transB=1,
    ),
    "Gelu": ms("Gelu", IMAGE),
    "BiasGelu": ms("BiasGelu", IMAGE, f(6)),
    "FastGelu": ms("FastGelu", IMAGE, f(6)),
    "QuickGelu": ms("QuickGelu", IMAGE),
    "SimplifiedLayerNormalization": node("SimplifiedLayerNormalization", IMAGE, f(6), epsilon=0.1),
    "SkipLayerNormalization": ms(
        "SkipLayerNormalization", f(2, 3, 4), f(3, 4), f(4), f(4, seed=1), f(4, seed=2), outputs="y   sum"
    ),
    "SkipSimplifiedLayerNormalization": ms(
        "SkipSimplifiedLayerNormalization", f(2, 3, 4), f(1, 3, 4), f(4), outputs="y   sum"
    ),
    "EmbedLayerNormalization": ms(
        "EmbedLayerNormalization",
        3 * PADDING,
        1 - PADDING,
        f(5, 4),
        f(6, 4),
        f(2, 4),
        f(4),
        f(4, seed=1),
        PADDING,
        outputs="y lengths",
    ),
    "FusedMatMul": ms("FusedMatMul", f(4, 2, 3), f(2, 5, 4), alpha=0.5, transA=1, transB=1, transBatchA=1),
    "FusedGemm": ms("FusedGemm", f(3, 4), f(5, 4), f(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    "FusedConv": ms("FusedConv", IMAGE, f(3, 4, 2, 2), f(3), activation="Clip", activation_params=[0.0, 2.0]),
    "RotaryEmbedding from an offset": ms("RotaryEmbedding", f(2, 3, 32), ints(2), *ANGLES, interleaved=1),
    "RotaryEmbedding": ms("RotaryEmbedding", f(2, 2, 3, 16), PADDING.astype("int64"), *ANGLES),
    "Attention": ms("Attention", f(2, 3, 5), f(5, 24), f(24), ints(3, 2, dtype="int32"), num_heads=2),
    "Attention with a past": ms(
        "Attention",
        f(2, 2, 5),
        f(5, 24),
        f(24),
        PADDING,
        f(2, 2, 2, 1, 4),
        num_heads=2,
        unidirectional=1,
        outputs="y present",
    ),
    "MultiHeadAttention": ms(
        "MultiHeadAttention", f(2, 4, 8), f(2, 3, 8), f(2, 3, 6), f(22), PADDING, f(1, 2, 4, 3), num_heads=2
    ),
    "MultiHeadAttention with a past": ms(
        "MultiHeadAttention",
        *(f(2, 2, 8, seed=i) for i in range(3)),
        None,
        None,
        None,
        f(2, 2, 3, 4),
        f(2, 2, 3, 4, seed=1),
        num_heads=2,
        unidirectional=1,
        outputs="y k v",
    ),
    "GroupQueryAttention of a prompt": grouped(4, 0, [3, 3], *ANGLES, do_rotary=1),
    "GroupQueryAttention of a token": grouped(1, 5, [5, 5], *ANGLES, do_rotary=1, local_window_size=3),
    "GroupQueryAttention of more tokens": grouped(2, 3, [4], softcap=2.0),
}
SIZED_BY_DATA = {"NonMaxSuppression"}


@on_host
def single_node(name):
    from onnx import TensorProto, helper, numpy_helper

    operator, inputs, opset, outputs, attributes = NODES[name]
    given = {f"x{i}": x for i, x in enumerate(inputs) if x is not None}
    feeds = {key: np.asarray(x) for key, x in given.items() if not isinstance(x, Stored)}
    stored = [
        numpy_helper.from_array(
            x.array.astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, x.type)) if x.type else x.array.dtype),
            key,
        )
        for key, x in given.items()
        if key not in feeds
    ]
    domain, _, operator = operator.rpartition(".")
    names = [f"x{i}" * (x is not None) for i, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs.split(" "), domain=domain, **attributes)],
        name,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feeds.items()],
        list(map(helper.make_empty_tensor_value_info, outputs.split())),
        stored,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    data = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return data, feeds, onnxruntime_outputs(data, feeds)


@both
@pytest.mark.parametrize("name", NODES)
def test_node(backend, name):
    data, feeds, want = single_node(name)
    model = tw.onnx.load(data)
    check_outputs(model(feeds), want)
    if backend == "cpu" and name not in SIZED_BY_DATA:
        check_outputs(tw.jit(model)(feeds), want)


ATTENTION = "s = MatMul(q, k)  scaled = Div(s, two)  masked = Add(mask, scaled)"
NORM = """mean = ReduceMean<axes = [{0}]>(q)  d = Sub(q, mean)  squares = Pow(d, two)
    variance = ReduceMean<axes = [{0}]>(squares)  lifted = Add(variance, small)  spread = Sqrt(lifted)
    unit = Div(d, spread)  scaled = Mul(unit, row)  y = Add(scaled, row)"""
RMS = """squares = Pow(q, two)  mean = ReduceMean<axes = [-1]>(squares)  lifted = Add(mean, small)  root = Sqrt(lifted)
    inverse = Div({}, root)  unit = Mul(q, inverse)  y = Mul(row, unit)"""
GRAPHS = {  # and the fused kernel that each becomes
    "attention": (f"{ATTENTION}  p = Softmax<axis = 2>(masked)  y = MatMul(p, q)", "Attention"),
    "bare attention": ("s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q)", "Attention"),
    "softmax along another axis": (f"{ATTENTION}  p = Softmax<axis = 1>(masked)  y = MatMul(p, q)", None),
    "scores that are used again": (
        f"{ATTENTION}  p = Softmax(masked)  a = MatMul(p, q)  y = Concat<axis = 2>(a, s)",
        None,
    ),
    "scores that are their own mask": ("s = MatMul(q, k)  t = Add(s, s)  p = Softmax(t)  y = MatMul(p, q)", None),
    "a factor that is no constant": ("s = MatMul(q, k)  t = Mul(s, mask)  p = Softmax(t)  y = MatMul(p, q)", None),
    "layer norm": (NORM.format(-1), "LayerNorm"),
    "norm along another axis": (NORM.format(1), None),
    "RMS norm": (RMS.format("one"), "LayerNorm"),
    "RMS norm times two": (RMS.format("two"), None),
    "shape arithmetic": (
        """shape = Shape(q)  length = Gather(shape, first)  floats = Cast<to = 1>(length)  doubled = Mul(floats, two)
        limit = Cast<to = 7>(doubled)  steps = Range(first, limit, first)  count = Shape(steps)
        rest = Constant<value_ints = [2, 1]>()  whole = Concat<axis = 0>(rest, count)  ones = ConstantOfShape(whole)
        y = Identity(ones)""",
        None,
    ),
    "a branch on data": (
        """total = ReduceSum<keepdims = 0>(q)  positive = Greater(total, one)
        y = If<then_branch = a() => (float[] t) { t = Mul(q, row) },
            else_branch = b() => (float[] e) { e = Exp(q) }>(positive)""",
        None,
    ),
    "a loop until data says so": (
        """yes = Greater(two, one)  y = Loop<body = b(int64 i, bool c, float[2, 3, 4] x) => (bool again, float[] z) {
            step = Cast<to = 1>(i)  a = Mul(x, two)  z = Add(a, step)  top = ReduceMax<keepdims = 0>(z)
            most = Constant<value_float = 50.0>()  again = Less(top, most) }>("", yes, q)""",
        None,
    ),
    "a scan": (
        """y, rows = Scan<num_scan_inputs = 1, scan_input_axes = [2], scan_input_directions = [1],
            body = b(float[4] s, float[2, 3] x) => (float[4] t, float[4] u) {
                m = ReduceMean<keepdims = 0>(x)  a = Mul(s, m)  t = Add(a, row)  u = Neg(t) }>(row, q)""",
        None,
    ),
    "a part that nothing reads": ("y, unread = Split<axis = 2>(q)", None),
    "functions": ("a = local.Twice<alpha = 0.5>(q, row)  y = local.Leak(a)", None),
}
FUNCTIONS = """
    <domain: "local", opset_import: ["" : 17]>
    Leak<alpha: float = 0.25>(x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    <domain: "local", opset_import: ["" : 17, "local" : 1]>
    Twice<alpha>(q, x) => (y) { a = local.Leak<alpha: float = @alpha>(q)  k = Sub(a, x)  y = local.Leak(k) }"""
FEEDS = {"q": f(2, 3, 4), "k": f(2, 4, 3), "mask": f(1, 3), "row": f(4)}


@on_host
def whole_graph(name):
    import onnx.parser

    text = f"""<ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        main(float[2, 3, 4] q, float[2, 4, 3] k, float[1, 3] mask, float[4] row) => (float[] y)
        <float one = {{1}}, float two = {{2}}, float small = {{0.01}}, int64 first = {{1}}>
        {{ {GRAPHS[name][0]} }} {FUNCTIONS}"""
    data = onnx.parser.parse_model(text).SerializeToString()
    return data, [onnxruntime_outputs(data, FEEDS | {"q": q}) for q in (FEEDS["q"], -FEEDS["q"])]


@both
@pytest.mark.parametrize("name", GRAPHS)
def test_graph(backend, name):
    data, (want, negated) = whole_graph(name)
    model = tw.onnx.load(data)
    with tw.profile() as profile:
        check_outputs(model(FEEDS), want)
    assert {"Attention", "LayerNorm"} & set(profile.kernels) == {GRAPHS[name][1]} - {None}
    jitted = tw.jit(model)
    check_outputs(jitted(FEEDS), want)
    check_outputs(jitted(FEEDS | {"q": -FEEDS["q"]}), negated)
    if backend == "cpu":
        batch = tw.array([FEEDS["q"], -FEEDS["q"]])
        check_outputs(tw.vmap(lambda q: model(FEEDS | {"q": q}))(batch), [np.stack(want + negated)])


def test_shape_arithmetic_runs_no_kernel(gpu):
    model = tw.onnx.load(whole_graph("shape arithmetic")[0])
    with tw.profile() as profile:
        model(FEEDS)
    assert (profile.kernels, profile.dispatches) == (["BroadcastTo"], 0)


def test_four_bit_weights_stay_packed(gpu):
    data, feeds, _ = single_node("MatMulNBits")
    with tw.profile() as profile:
        tw.onnx.load(data)(feeds)
    assert profile.kernels.count("Linear") == 1
    assert not {"MatMul", "RightShift", "BitwiseAnd"} & set(profile.kernels)
