"""The files for the races of whole models: weights for us, ONNX for the peer, and native onnxruntime's answers."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tensorweft as tw
from benchmarks.models import MINILM, RESNET, TOKENS
from examples import hub


def resnet_graph(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    """ResNet-18 as an exporter writes it. onnxruntime folds the batch norms itself."""
    nodes = []

    def add(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{kind}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x: str, conv: str, norm: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        statistics = (f"{norm}.{name}" for name in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads), *statistics)

    x = add(
        "MaxPool", add("Relu", layer("images", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for at in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}downsample.0.weight" in weights else 1
        y = layer(add("Relu", layer(x, f"{at}conv1", f"{at}bn1", stride)), f"{at}conv2", f"{at}bn2", 1)
        x = add("Relu", add("Add", y, layer(x, f"{at}downsample.0", f"{at}downsample.1", 2) if stride == 2 else x))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in ("images", x)]
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim]
    graph = helper.make_graph(nodes, "resnet18", *ends, stored)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def build(folder: Path) -> None:
    for title, name in {"minilm": MINILM, "resnet": RESNET}.items():
        (folder / title).symlink_to(hub.fetch(name, "model.safetensors"))
    (folder / "minilm.onnx").symlink_to(hub.fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx/model.onnx")
    weights = {name: x.numpy() for name, x in tw.load(folder / "resnet", device="cpu").items()}
    onnx.save(resnet_graph(weights), folder / "resnet.onnx")

    rng = np.random.default_rng(0)
    ids, images = rng.integers(1000, 20_000, (1, TOKENS)), rng.standard_normal((1, 3, 224, 224), np.float32)
    feeds = {
        "minilm": {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)},
        "resnet": {"images": images},
    }
    for title, inputs in feeds.items():
        want = onnxruntime.InferenceSession(folder / f"{title}.onnx").run(None, inputs)[0]
        problem = {"input": next(iter(inputs.values())).ravel().tolist(), "want": want.ravel().tolist()}
        (folder / f"{title}.json").write_text(json.dumps(problem))
