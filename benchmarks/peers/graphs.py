"""The models' files: weights for us, and ONNX graphs for the peers that run those."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorweft as tw
from benchmarks.peers.workloads import CHAIN_PAIRS, CONTEXT, SMALL_PAIRS, TOKENS, Workload
from benchmarks.workloads.models import DISTILGPT2, MINILM, RESNET
from examples import hub
from examples.networks import generation

Arrays = dict[str, np.ndarray]


class Builder:
    """Builds an ONNX graph. Calling it with an operator and inputs (names or arrays) returns the result's name."""

    def __init__(self, weights: Arrays | None = None) -> None:
        self.nodes, self.weights = [], dict(weights or {})

    def __call__(self, kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [x if isinstance(x, str) else f"constant{len(self.nodes)}_{i}" for i, x in enumerate(inputs)]
        self.weights |= {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.nodes.append(helper.make_node(kind, names, [f"{kind}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, inputs: Arrays) -> onnx.ModelProto:
        """The finished model, whose output is the last node's result."""
        used = {name for node in self.nodes for name in node.input}
        stored = [numpy_helper.from_array(x, name) for name, x in self.weights.items() if name in used]
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        graph = helper.make_graph(
            self.nodes, "workload", given, [onnx.ValueInfoProto(name=self.nodes[-1].output[0])], stored
        )
        made = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        return onnx.shape_inference.infer_shapes(made)


def _resnet(weights: Arrays) -> Builder:
    """ResNet as PyTorch exports it, with each batch norm folded into its convolution."""
    add = Builder(weights)

    def layer(x: str, conv: str, norm: str, stride: int) -> str:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        filters = weights[f"{conv}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return add("Conv", x, filters, bias, strides=[stride] * 2, pads=[filters.shape[-1] // 2] * 4)

    x = add(
        "MaxPool", add("Relu", layer("images", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for at in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}downsample.0.weight" in weights else 1
        y = layer(add("Relu", layer(x, f"{at}conv1", f"{at}bn1", stride)), f"{at}conv2", f"{at}bn2", 1)
        x = add("Relu", add("Add", y, layer(x, f"{at}downsample.0", f"{at}downsample.1", 2) if stride == 2 else x))
    add("Gemm", add("ReduceMean", x, np.array([2, 3]), keepdims=0), "fc.weight", "fc.bias", transB=1)
    return add


def _decoder(weights: Arrays, cache: list[list[np.ndarray]]) -> Builder:
    """GPT-2's logits for the next token. The embedding table is split in two, so that each half fits in a binding."""
    add, halves = Builder(weights), np.array_split(weights["embed_tokens.weight"], 2)
    add.weights |= {"early": halves[0], "late": halves[1]}

    def apply(kind: str, x: str, name: str, **attributes: object) -> str:
        return add(kind, x, f"{name}.weight", f"{name}.bias", **attributes)

    x = add("Add", add("Gather", "early", "token"), weights["embed_positions.weight"][CONTEXT - 1])
    for number, past in enumerate(cache):
        at, (_, heads, size) = f"layers.{number}.", past[0].shape
        qkv = apply("Gemm", apply("LayerNormalization", x, f"{at}ln_1"), f"{at}qkv", transB=1)
        qkv = add("Reshape", qkv, np.array([3 * heads, 1, size]))
        q, *new = (
            add("Slice", qkv, np.array([i * heads]), np.array([(i + 1) * heads]), np.array([0])) for i in range(3)
        )
        k, v = (add("Concat", old[:-1].swapaxes(0, 1), each, axis=1) for old, each in zip(past, new, strict=True))
        scores = add("Mul", add("MatMul", q, add("Transpose", k, perm=[0, 2, 1])), np.array(size**-0.5, np.float32))
        attended = add("Reshape", add("MatMul", add("Softmax", scores), v), np.array([1, -1]))
        x = add("Add", x, apply("Gemm", attended, f"{at}mix", transB=1))
        hidden = apply("Gemm", apply("LayerNormalization", x, f"{at}ln_2"), f"{at}up", transB=1)
        x = add("Add", x, apply("Gemm", add("Gelu", hidden, approximate="tanh"), f"{at}down", transB=1))
    x = apply("LayerNormalization", x, "ln_f")
    add("Concat", *(add("Gemm", x, half, transB=1) for half in ("early", "late")), axis=1)
    return add


def build(folder: Path, op: str) -> None:
    """Write a model's files into `folder`: its checkpoint in `op`/, its graph in `op`.onnx, its inputs in `op`.npz."""
    source = hub.fetch({"minilm": MINILM, "resnet": RESNET, "decode": DISTILGPT2}[op], "model.safetensors")
    (folder / op).symlink_to(source)
    rng, weights = np.random.default_rng(0), tw.load(source, device="cpu")
    if op == "minilm":
        ids = rng.integers(1000, 20_000, (1, TOKENS))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (folder / "minilm.onnx").symlink_to(hub.fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx/model.onnx")
    elif op == "resnet":
        inputs = {"images": rng.standard_normal((1, 3, 224, 224), np.float32)}
        onnx.save(_resnet({name: x.numpy() for name, x in weights.items()}).model(inputs), folder / "resnet.onnx")
    else:
        model, inputs = generation.load(hub.config(source), weights), {"token": np.array([1000], np.int32)}
        cache = [
            [rng.standard_normal((CONTEXT, each.heads, each.size), np.float32) for _ in "kv"] for each in model.layers
        ]
        tw.save(folder / "cache.safetensors", cache)
        onnx.save(
            _decoder({k: x.numpy() for k, x in model.state_dict().items()}, cache).model(inputs), folder / "decode.onnx"
        )
    np.savez(folder / f"{op}.npz", **inputs)


def kernel_graph(workload: Workload) -> onnx.ModelProto | None:
    """A workload as an ONNX graph with inputs x0, x1 and so on, or None if an inference graph cannot express it."""
    add, op = Builder(), workload.op
    inputs = {f"x{i}": np.broadcast_to(np.zeros((), workload.dtype), shape) for i, shape in enumerate(workload.shapes)}
    simple = {"matmul": "MatMul", "softmax": "Softmax", "layer_norm": "LayerNormalization", "add": "Add"}
    if op in simple:
        add(simple[op], *inputs)
    elif op.startswith("matmul"):
        add("Gemm", *inputs, transA=int(op == "matmul_at"), transB=int(op == "matmul_bt"))
    elif op.startswith("sum"):
        add("ReduceSum", "x0", np.array([int(op[-1])] if "_" in op else [0, 1]), keepdims=0)
    elif op == "conv2d":
        add("Conv", *inputs, pads=[1] * 4)
    elif op == "attention":
        scores = add("MatMul", "x0", add("Transpose", "x1", perm=[0, 2, 1]))
        add("MatMul", add("Softmax", add("Mul", scores, np.array(workload.shapes[0][-1] ** -0.5, np.float32))), "x2")
    elif op == "cumsum":
        add("CumSum", "x0", np.array(1))
    elif op in ("chain", "small_compiled"):
        x = "x0"
        for _ in range(CHAIN_PAIRS if op == "chain" else SMALL_PAIRS):
            x = add("Add", add("Mul", x, "x1"), "x2")
    return add.model(inputs) if add.nodes else None
