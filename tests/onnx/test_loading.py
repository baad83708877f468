"""Loading ONNX files, feeding models, and transforming them."""

import asyncio
import copy
import functools
import io
import warnings

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import IN_PAGE, check, on_host, sample
from tests.support.onnx_models import check_outputs, onnxruntime_outputs, parsed

AFFINE = """main(float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float half = {0.5}>
    { [product] p = MatMul(x, w)  y = Mul(p, half) }"""


@on_host
def model_bytes(text, location=None, **entries):
    """With a `location`, also the bytes of the external data."""
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "my" : 1]> {text}')
    onnx.helper.set_model_props(model, {"author": "nobody"})
    if location is None:
        return model.SerializeToString()
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    data, weight.data_location = b"\0" * 3 + weight.raw_data, onnx.TensorProto.EXTERNAL
    weight.ClearField("raw_data")
    for key, value in ({"location": location, "offset": "3", "length": str(len(data) - 3)} | entries).items():
        weight.external_data.add(key=key, value=value)
    return model.SerializeToString(), data


def load(text):
    return tw.onnx.load(model_bytes(text))


def check_affine(model):
    assert model({"x": [[1, 10]]})["y"].tolist() == [[15.5, 21]]


def test_sources(cpu, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(data := model_bytes(AFFINE))
    with path.open("rb") as file:
        for source in (path, str(path), data, bytearray(data), memoryview(data), io.BytesIO(data), file):
            check_affine(tw.onnx.load(source))
    model = tw.onnx.load(path)
    path.write_bytes(b"")  # the model holds nothing of the file
    check_affine(model)


def test_what_a_model_tells(cpu):
    model = load(AFFINE)
    assert model.inputs == {"x": tw.onnx.ValueInfo(tw.float32, ("batch", 2))}
    assert (list(model.outputs), list(model.weights), model.metadata) == (["y"], ["w"], {"author": "nobody"})
    assert repr(model) == "<ONNX model (x: float32[batch, 2]) -> (y: float32[batch, 2]) on cpu>"


def test_a_copy_has_its_own_weights(backend):
    other = copy.deepcopy(model := load(AFFINE))
    other.weights["w"] *= 2
    assert other({"x": tw.array([[1.0, 10.0]])})["y"].tolist() == [[31, 42]]
    check_affine(model)


def test_weights_of_another_model_are_refused(cpu):
    (model := load(AFFINE)).weights.update(v=tw.ones(2))
    with pytest.raises(ValueError, match=r"weights holds \['v'\]"):
        check_affine(model)


def test_the_scales_of_a_dynamic_product_are_no_weights(cpu):
    model = load("""main(float[1, 2] x) => (float[1, 2] y)
        <uint8[2, 2] w = {1, 2, 3, 4}, float[2] scales = {1, 2}, float[2] bias = {1, 2}>
        { q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  wide = Cast<to = 1>(p)
          both = Mul(s, scales)  real = Mul(wide, both)  y = Add(real, bias) }""")
    assert list(model.weights) == ["bias"]


def test_devices(gpu):
    model = tw.onnx.load(model_bytes(AFFINE), "cpu")
    assert (
        model.device == model({"x": [[1, 2]]})["y"].device == tw.jit(model)({"x": sample((1, 2))})["y"].device == "cpu"
    )
    with pytest.raises(ValueError, match=r"input 'x' is on webgpu.*to_device\('cpu'\)"):
        model({"x": tw.ones((1, 2))})


@on_host
def every_type():
    import onnx

    cases = []
    for name, code in onnx.TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            patterns = name.startswith(("FLOAT4", "FLOAT6", "FLOAT8"))
            bytes_ = np.arange(2 ** int(name[5]) - 1, dtype="uint8").view(dtype) if patterns else None
            with np.errstate(over="ignore"):
                array = bytes_ if patterns else np.array([1, -1, 0, 300, -(2**40)]).astype(dtype)
            wide = array.astype("complex128" if "COMPLEX" in name else "float64")
            for tensor in (
                onnx.numpy_helper.from_array(array, "y"),
                onnx.helper.make_tensor("y", code, array.shape, array),
            ):
                graph = onnx.helper.make_graph([], name, [], [onnx.helper.make_empty_tensor_value_info("y")], [tensor])
                with np.errstate(invalid="ignore"):
                    want = onnx.numpy_helper.to_array(tensor).astype(wide.dtype)
                cases.append((name, onnx.helper.make_model(graph).SerializeToString(), want))
    values, at = (onnx.numpy_helper.from_array(np.array(x), "y") for x in ([5.0, 7.0], [1, 4]))
    graph.ClearField("initializer")
    graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, at, [2, 3]))
    return [*cases, ("sparse", onnx.helper.make_model(graph).SerializeToString(), np.array([[0, 5, 0], [0, 7.0, 0]]))]


def test_every_type_raw_and_in_its_field(cpu):
    for name, data, want in every_type():
        np.testing.assert_array_equal(tw.onnx.load(data)({})["y"].astype(want.dtype).numpy(), want, name)


def test_external_data(cpu, tmp_path):
    data, weights = model_bytes(AFFINE, "data/w.bin")
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(FileNotFoundError, match=r"'data/w.bin', which is not in"):
        tw.onnx.load(path)
    with pytest.raises(ValueError, match="Load it by its path"):
        tw.onnx.load(data)
    (tmp_path / "data").mkdir()
    for contents, message in [(weights[:-1], "truncated"), (b"version https://git-lfs.github.com/spec/v1", "LFS")]:
        (tmp_path / "data/w.bin").write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            tw.onnx.load(path)
    (tmp_path / "data/w.bin").write_bytes(weights)
    check_affine(tw.onnx.load(path))


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{}/w.bin", "link", "w\0.bin"])
def test_external_data_stays_in_the_folder(cpu, tmp_path, location):
    data, weights = model_bytes(AFFINE, location.format(tmp_path))
    (tmp_path / "w.bin").write_bytes(weights)
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "w.bin")
    (folder / "model.onnx").write_bytes(data)
    with pytest.raises(ValueError, match="must lie in the model's folder"):
        tw.onnx.load(folder / "model.onnx")


@pytest.mark.parametrize("location", ["w" * 5000, "loop"], ids=["too long", "a loop of links"])
def test_external_data_that_can_be_no_file(cpu, tmp_path, location):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "model.onnx").write_bytes(model_bytes(AFFINE, location)[0])
    with pytest.raises(FileNotFoundError, match="Put that file beside the model"):
        tw.onnx.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("key", ["offset", "length"])
@pytest.mark.parametrize("text", ["%6", "", "-19", "1.5", "²", pytest.param("9" * 5000, id="long")])
def test_external_data_at_no_position(cpu, tmp_path, key, text):
    for name, data in zip(["model.onnx", "w.bin"], model_bytes(AFFINE, "w.bin", **{key: text}), strict=True):
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"onnx.load: .* the {key} of tensor 'w' in its external data is '"):
        tw.onnx.load(tmp_path / "model.onnx")


@on_host
def with_sparse_weight(shape, indices, code):
    import onnx

    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> main() => (float y) { y = Abs(w) }')
    values, at = onnx.numpy_helper.from_array(np.float32([5, 7]), "w"), onnx.numpy_helper.from_array(np.array(indices))
    at.data_type = code
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, at, shape))
    return model.SerializeToString()


def test_a_sparse_weight_with_either_kind_of_index(cpu):
    for indices in ([1, 5], [[0, 1], [1, 2]]):
        assert tw.onnx.load(with_sparse_weight([2, 3], indices, 7))({})["y"].tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    ("shape", "indices", "code", "kind", "message"),
    [
        ([2, 3], [1, 6], 7, ValueError, "an index outside"),
        ([2, 3], [[0, -1], [1, 2]], 7, ValueError, "an index outside"),
        ([2, 3], [1, 2, 3], 7, ValueError, r"indices of shape \(3,\)"),
        ([2, 3], [[0], [1]], 7, ValueError, r"indices of shape \(2, 1\)"),
        ([2, 3], [1.0, 2.0], 11, ValueError, "float64 indices"),
        ([2, 3], [1, 2], 0, ValueError, "no element type"),
        ([2, 3], [1, 2], 99, NotImplementedError, "element type 99"),
        ([1] * 65, [0, 0], 7, ValueError, "at most 64 axes"),
        ([2**40, 2**40], [1, 2], 7, ValueError, "more elements than can be addressed"),
        ([2**28, 2**28], [1, 2], 7, MemoryError, "no room for"),
    ],
)
def test_sparse_weights_that_make_no_sense(cpu, shape, indices, code, kind, message):
    with pytest.raises(kind, match=f"onnx.load: .*{message}"):
        tw.onnx.load(with_sparse_weight(shape, indices, code))


def test_functions_that_unfold_without_measure(cpu):
    def doubling(levels):
        head = '<domain: "my", opset_import: ["" : 21, "my" : 1]>'
        calls = [f"{head} F{i + 1}(x) => (y) {{ h = my.F{i}(x)  y = my.F{i}(h) }}" for i in range(levels)]
        main = f"main(float x) => (float y) {{ y = my.F{levels}(x) }}"
        return load(" ".join([main, head, "F0(x) => (y) { y = Add(x, x) }", *calls]))

    assert doubling(3)({"x": 1})["y"].item() == 2**8
    with pytest.raises(ValueError, match=f"onnx.load: .* these make {3 * 2**35 - 1:,}"):
        doubling(35)


def test_a_cache_of_links(cpu, tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    for i, (name, data) in enumerate(zip(["model.onnx", "w.bin"], model_bytes(AFFINE, "w.bin"), strict=True)):
        (tmp_path / f"blobs/{i}").write_bytes(data)
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / f"blobs/{i}")
    check_affine(tw.onnx.load(tmp_path / "snapshot/model.onnx"))


@pytest.mark.skipif(IN_PAGE, reason="a page's event loop is running already")
def test_a_download_takes_its_external_data_along(cpu, tmp_path, monkeypatch):
    """With files in place of the browser's downloads."""
    from tensorweft.io._streams import open_stream
    from tensorweft.onnx import _loading

    for name, data in zip(["model.onnx", "w.bin"], parts := model_bytes(AFFINE, "w.bin"), strict=True):
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=r"onnx.load: a URL .* only in a browser"):
        tw.onnx.load("blob:model.onnx")
    monkeypatch.setattr(_loading, "open_stream", lambda url, *rest: open_stream(tmp_path / url[5:], *rest))
    seen = []
    check_affine(asyncio.run(tw.onnx.load_async("blob:model.onnx", progress=lambda *now: seen.append(now))))
    assert seen == [(len(each), len(each)) for each in parts]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "it is text"),
        (b"", "hold no graph"),
        (b"PK\3\4" + bytes(99), "not Protocol Buffers"),
        (b"\x3a\xff\xff\xff\xff\xff\x0f", "truncated"),
    ],
)
def test_other_files(data, message):
    with pytest.raises(ValueError, match=f"onnx.load: .*{message}"):
        tw.onnx.load(data)


def test_truncated_and_damaged_files(cpu):
    data = model_bytes(AFFINE)
    for length in range(data.index(b"my") - 4):
        with pytest.raises(ValueError, match="truncated"):
            tw.onnx.load(data[:length])
    for at in range(len(data)):
        for byte in (0, 9, 255):
            try:
                tw.onnx.load(data[:at] + bytes([byte]) + data[at + 1 :])({"x": [[1, 2]]})
            except (NotImplementedError, TypeError, ValueError) as error:
                assert str(error).startswith("onnx")


def test_all_that_is_unsupported_is_listed():
    text = """main(float x, bool c, string s) => (float y) {
            a = my.Magic(x)  b = my.Outer(a)  d = Relu<gusto = 1>(b)
            y = If<then_branch = t() => (float r) { r = my.Hidden(d) },
                else_branch = e() => (float r) { r = Abs(d, d) }>(c) }
        <domain: "my", opset_import: ["" : 21]> Outer(x) => (y) { y = ImageDecoder(x) }"""
    listed = "Abs's input 1, ImageDecoder, Relu's attribute gusto, my.Hidden, my.Magic, strings"
    with pytest.raises(NotImplementedError, match=f"onnx.load: .*: {listed}. "):
        load(text)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(NotImplementedError, match=r"onnx.load: .* of ai.onnx .* is 29, but the model has 30. Upgrade"):
        tw.onnx.load(parsed(AFFINE, 30))


def test_an_output_that_is_not_supported_matters_only_if_it_is_read(cpu):
    text = """main(float[1, 1, 2] x, float[2] g) => ({})
        {{ y, mean, spread, total = com.microsoft.SkipLayerNormalization(x, x, g) }}"""
    results = tw.onnx.load(parsed(text.format("float[] y, float[] total")))({"x": [[[1, 3]]], "g": [1, 2]})
    assert [x.tolist() for x in results.values()] == [[[[-1, 2]]], [[[2, 6]]]]
    with pytest.raises(NotImplementedError, match=r"onnx.load: .*SkipLayerNormalization's output 1\."):
        tw.onnx.load(parsed(text.format("float[] y, float[] mean")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{ y = Abs(z) }", "uses 'z'"),
        ("{ a = Abs(y)  y = Add(a, x) }", "cycle"),
        ('{ y = my.F(x) } <domain: "my", opset_import: ["my" : 1]> F(x) => (y) { y = my.F(x) }', "call themselves"),
    ],
)
def test_graphs_that_make_no_sense(text, message):
    with pytest.raises(ValueError, match=message):
        load(f"main(float x) => (float y) {text}")


def test_nodes_may_be_out_of_order_or_unused(cpu):
    model = load("main(float x) => (float y) { y = Neg(a)  unused = my.Magic(x)  a = Abs(x) }")
    assert model({"x": 2})["y"].item() == -2


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({}, ValueError, r"the inputs \['x'\] are missing"),
        ({"X": 1}, ValueError, r"\['X'\] are neither inputs nor initializers, and .* Pass \['x'\]"),
        (np.ones((1, 2)), TypeError, "takes a dict"),
        ({"x": np.ones((1, 2))}, TypeError, "input 'x' must be float32, but is float64"),
        ({"x": np.ones((1, 2), "int32")}, TypeError, "must be float32, but is int32"),
        ({"x": [1, 2]}, ValueError, r"must have shape \('batch', 2\), but has \(2,\)"),
        ({"x": [[1, 2, 3]]}, ValueError, r"but has \(1, 3\)"),
        ({"x": [[1, 2]], "w": [[1, 2]]}, ValueError, r"'w' must have shape \(2, 2\)"),
    ],
)
def test_bad_feeds(cpu, feeds, kind, message):
    with pytest.raises(kind, match=f"onnx: .*{message}"):
        load(AFFINE)(feeds)


def test_integer_feeds_are_widened(cpu):
    model = load("main(int64[n] x) => (int64[n] y) { y = Neg(x) }")
    for x in ([1, 2], tw.array([1, 2]), np.array([1, 2], "uint8")):
        check(model({"x": x})["y"], np.array([-1, -2], "int64"))
        check(tw.jit(model)({"x": x})["y"], np.array([-1, -2], "int64"))
    with pytest.raises(TypeError, match="must be int64, but is float32"):
        model({"x": [0.5]})


def test_narrowing_keeps_doubles_on_the_gpu(gpu):
    tw.set_narrowing(True)
    model = load("main(double[n] x) => (double[n] y) <double[1] w = {2}> { y = Mul(x, w) }")
    check(model({"x": np.ones(2)})["y"], np.full(2, 2, "float32"))


def test_a_failing_node_is_named(cpu):
    model = load(AFFINE.replace("float[batch, 2] x", "float[] x"))
    with pytest.raises(ValueError, match=r"node 'product' \(MatMul\) failed on \[float32 \(3,\), .*: matmul: "):
        model({"x": [1, 2, 3]})


@pytest.mark.parametrize("shape", [(1, 0), (0, 0), (1, 0, 1)])
def test_concat_skips_an_empty_input_of_any_shape(cpu, shape):
    data = parsed("main(float[] past, float[] x) => (float[] y) { y = Concat<axis = 1>(past, x, past, x) }")
    feeds = {"past": sample(shape), "x": sample((2, 3))}
    check_outputs(tw.onnx.load(data)(feeds), onnxruntime_outputs(data, feeds))


def test_concat_refuses_an_empty_input_that_would_leave_a_gap(cpu):
    model = load("main(float[] a, float[] b) => (float[] y) { y = Concat<axis = 1>(a, b) }")
    with pytest.raises(ValueError, match=r"\(Concat\) failed on \[float32 \(0, 3\)"):
        model({"a": tw.ones((0, 3)), "b": tw.ones((2, 3))})


def test_outputs_with_no_name_do_not_make_batch_norm_train(cpu):
    text = 'main(float[2, 1] x, float[1] g) => (float[] y) { y, "", "", "", "" = BatchNormalization(x, g, g, g, g) }'
    check(tw.onnx.load(parsed(text, 9))({"x": [[1], [5]], "g": [1]})["y"], np.float32([[1], [5]]), 1e-4)


def test_an_input_that_is_a_shape(cpu):
    model = load("main(float[6] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    assert model({"x": tw.ones(6), "shape": tw.array([3, 2])})["y"].shape == (3, 2)
    assert tw.jit(lambda x: model({"x": x, "shape": [2, 3]}))(tw.ones(6))["y"].shape == (2, 3)
    with pytest.raises(TypeError, match=r"\(Reshape\).*shape decides a shape.*jit"):
        tw.jit(model)({"x": tw.ones(6), "shape": tw.array([3, 2])})


def test_results_are_the_callers(backend):
    model = load(
        """main(float[2] x) => (float[2] y, float[2] w, int64[2] c)
        <float[2] w = {1, 2}, int64[2] c = {1, 2}> { y = Identity(x) }"""
    )
    x = tw.array([1.0, 2.0])
    for _ in range(2):
        for result in model({"x": x}).values():
            assert result.tolist() == [1, 2]
            result += 1


def test_intermediates_are_dropped(cpu):
    steps = " ".join(f"x{i + 1} = Sin(x{i})" for i in range(20))
    model, x, live = load(f"main(float[n] x0) => (float[n] x20) {{ {steps} }}"), tw.ones(10_000), []

    @tw.plugin.register_kernel("Sin", "cpu", override=True)
    def sin(x):
        live.append(tw.memory().live_bytes)
        return np.sin(x)

    model({"x0": x})
    assert len(live) == 20
    assert max(live) - live[0] <= x.nbytes


def test_a_jitted_model_sees_new_weights(backend):
    model = load(AFFINE)
    jitted, feeds = tw.jit(model), {"x": tw.array([[1.0, 0.0]])}
    assert jitted(feeds)["y"].tolist() == [[0.5, 1]]
    model.weights["w"] *= 2
    assert jitted(feeds)["y"].tolist() == [[1, 2]]
    model.weights["w"] = tw.ones((2, 2))
    assert jitted(feeds)["y"].tolist() == [[0.5, 0.5]]
    assert jitted(feeds | {"half": 3.0})["y"].tolist() == [[3, 3]]


@functools.cache
@on_host
def exported(opset):
    """A network from PyTorch's exporter, with its result and gradients for inputs of another size."""
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2))
            self.words, self.norm, self.mix = nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 24)
            self.memory = nn.LSTM(8, 4, batch_first=True)

        def forward(self, image, ids):
            image = nn.functional.interpolate(self.stem(image), scale_factor=1.5, mode="bilinear")
            x = self.norm(torch.cat([image.flatten(2).transpose(1, 2), self.words(ids)], 1))
            q, k, v = (z.reshape(x.size(0), -1, 2, 4).transpose(1, 2) for z in self.mix(x).split(8, 2))
            x = (torch.softmax(q @ k.transpose(2, 3) / 2, -1) @ v).transpose(1, 2).reshape(x.shape) + x
            return self.memory(nn.functional.gelu(x))[0][:, -1]

    torch.manual_seed(0)
    network, file = Network().eval(), io.BytesIO()
    for each in network.parameters():  # the exporter merges those that are equal
        each.data += torch.randn_like(each) / 10
    feeds = {"image": sample((3, 2, 4, 4)), "ids": np.array([[1, 8], [0, 1], [5, 5]], "int64")}
    options = {"input_names": list(feeds), "output_names": ["y"], "dynamic_axes": {"image": [0], "ids": [0, 1]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = torch.zeros(1, 2, 4, 4), torch.zeros(1, 5, dtype=torch.int64)
        torch.onnx.export(
            network, example, file, dynamo=False, opset_version=opset, do_constant_folding=False, **options
        )
    y = network(*map(torch.tensor, feeds.values()))
    y.square().sum().backward()
    return file.getvalue(), feeds, y.detach().numpy(), {name: x.grad.numpy() for name, x in network.named_parameters()}


@pytest.mark.parametrize(("backend", "opset"), [("cpu", 11), ("cpu", 20), ("webgpu", 11)], indirect=["backend"])
def test_an_export_from_pytorch(backend, opset):
    data, feeds, y, gradients = exported(opset)
    model = tw.onnx.load(data)
    assert model.weights.keys() == gradients.keys()
    with tw.profile() as profile:
        check(model(feeds)["y"], y, 1e-4, 1e-6)
    assert {"Attention", "LayerNorm"} <= set(profile.kernels)
    slopes = tw.jit(tw.grad(lambda weights, feeds: (model(feeds | weights)["y"] ** 2).sum()))(model.weights, feeds)
    for name, want in gradients.items():
        check(slopes[name], want, 1e-3, 1e-6)
    if backend == "cpu":
        check(tw.vmap(model)({name: x[:, None] for name, x in feeds.items()})["y"], y[:, None], 1e-4, 1e-6)


def test_a_call_reads_nothing_back(gpu, monkeypatch):
    data, feeds, y, _ = exported(11)
    with monkeypatch.context() as patch:
        patch.setattr(type(tw.ones(1).device._backend), "download", None)
        result = tw.onnx.load(data)(feeds)["y"]
    check(result, y, 1e-4, 1e-6)


def test_fine_tuning(cpu):
    data, feeds, *_ = exported(20)
    model = tw.onnx.load(data)

    @tw.jit
    def step():
        loss, slopes = tw.value_and_grad(lambda weights: ((model(feeds | weights)["y"] - 0.5) ** 2).mean())(
            model.weights
        )
        for name, slope in slopes.items():
            model.weights[name] -= slope
        return loss

    losses = [step().item() for _ in range(20)]
    assert losses[-1] < losses[0] / 10


def test_a_grid_that_lies_on_the_pixels_has_a_gradient(cpu):
    model = load(
        "main(float[1, 1, 2, 2] x, float[1, 1, 1, 2] at) => (float[] y) { y = GridSample<align_corners = 1>(x, at) }"
    )
    slope = tw.grad(lambda at: model({"x": [[[[0, 2], [6, 9]]]], "at": at})["y"].sum())(-tw.ones((1, 1, 1, 2)))
    assert slope.ravel().tolist() == [1, 3]
