"""ONNX's `If` and `Loop`, where the standard is silent or a file bends it."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.onnx_models import check_outputs, onnxruntime_outputs, parsed

DOUBLING = """main(float start, int64 most) => (float y) <float limit = {{10}}>
    {{ y = Loop<body = b(int64 i, bool c, float x) => (bool again, float z)
        {{ z = Add(x, x)  again = Less(z, limit) }}>({}, "", start) }}"""
BY_RATE = """main(float[1, n] x, int64 rate) => (float[] y)
    <int64 high = {16000}, float[4, 1] a = {1, 2, 3, 4}, float[2, 1] b = {5, 6}>
    { c = Equal(rate, high)  y = If<then_branch = t() => (float[] p) { p = MatMul(x, a) },
        else_branch = e() => (float[] q) { q = MatMul(x, b) }>(c) }"""


@pytest.mark.parametrize("count", ['""', "most"])
def test_a_loop_with_no_condition_obeys_its_body(backend, count):
    model = tw.onnx.load(data := parsed(DOUBLING.format(count)))
    for most in (2, 50):
        feeds = {"start": np.array(1, "float32"), "most": np.array(most, "int64")}
        for function in (model, tw.jit(model)):
            check_outputs(function({key: tw.array(x) for key, x in feeds.items()}), onnxruntime_outputs(data, feeds))


def test_a_counted_loop_has_a_gradient_and_scan_outputs_under_jit(backend):
    model = tw.onnx.load(parsed(DOUBLING.format("most")))
    slope = tw.jit(tw.grad(lambda start: model({"start": start, "most": np.array(3)})["y"]))
    assert [slope(tw.array(start)).item() for start in (1.0, 3.0, 6.0)] == [8, 4, 2]
    text = DOUBLING.replace("y = Loop", "last, y = Loop").replace("float z)", "float z, float row)")
    model = tw.onnx.load(parsed(text.replace("again = Less", "row = Identity(z)  again = Less").format("most")))
    rows = tw.jit(lambda start: model({"start": start, "most": np.array(3)})["y"])
    assert rows(tw.array(1.0)).tolist() == [2, 4, 8]
    with pytest.raises(ValueError, match="stops it early"):
        rows(tw.array(3.0)).tolist()


@pytest.mark.parametrize(("length", "rate", "wrong", "branch"), [(4, 16000, 8000, "else"), (2, 8000, 16000, "then")])
def test_a_branch_that_does_not_fit_is_an_error_only_if_taken(backend, length, rate, wrong, branch):
    jitted = tw.jit(tw.onnx.load(data := parsed(BY_RATE)))
    feeds = {"x": np.ones((1, length), "float32"), "rate": np.array(rate, "int64")}
    check_outputs(jitted(feeds), onnxruntime_outputs(data, feeds))
    with pytest.raises(ValueError, match=rf"If takes its {branch} branch, where .*\(MatMul\) failed"):
        jitted(feeds | {"rate": np.array(wrong, "int64")})["y"].numpy()


def test_no_branch_fits(cpu):
    with pytest.raises(ValueError, match=r"\(MatMul\) failed on \[float32 \(1, 3\)"):
        tw.jit(tw.onnx.load(parsed(BY_RATE)))({"x": tw.ones((1, 3)), "rate": tw.array(8000)})


def test_traced_branches_of_two_shapes_name_the_remedy(cpu):
    model = tw.onnx.load(parsed(BY_RATE.replace("MatMul(x, b)", "Neg(x)")))
    with pytest.raises(TypeError, match=r"give \[\(1, 1\)\] and \[\(1, 4\)\]\. .* close over it as a NumPy array"):
        tw.jit(model)({"x": tw.ones((1, 4)), "rate": tw.array(8000)})
    assert tw.jit(lambda x: model({"x": x, "rate": np.array(8000)}))(tw.ones((1, 4)))["y"].tolist() == [[-1] * 4]
