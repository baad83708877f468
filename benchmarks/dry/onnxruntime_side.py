"""onnxruntime's side of the jobs, on its WebGPU provider. It appends the marks that peers.py describes to the log."""

import json
import os
import sys
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as provider
from onnx import helper, numpy_helper

Model = tuple[onnx.ModelProto, dict[str, np.ndarray]]


def ones(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.ones(shape, dtype)


def one_node(kind: str, given: list[np.ndarray], *stored: np.ndarray, outputs: int = 1, **attributes: object) -> Model:
    """A model of one operator, and its inputs. The arrays that are `stored` in the model follow those."""
    inputs = {f"x{i}": x for i, x in enumerate(given)}
    weights = [numpy_helper.from_array(x, f"w{i}") for i, x in enumerate(stored)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(kind, [*inputs, *(each.name for each in weights)], results, **attributes)
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in inputs.items()
    ]
    graph = helper.make_graph([node], kind, declared, [onnx.ValueInfoProto(name=name) for name in results], weights)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets), inputs


def quantized(rows: int) -> Model:
    stored = ones(8192, 64, 16, dtype="uint8"), ones(8192 * 64)
    return one_node(
        "MatMulNBits", [ones(rows, 2048)], *stored, domain="com.microsoft", K=2048, N=8192, bits=4, block_size=32
    )


def attention(queries: int, size: int, **attributes: object) -> Model:
    given = [ones(1, length, 16 * size) for length in (queries, 2048, 2048)]
    return one_node("MultiHeadAttention", given, domain="com.microsoft", num_heads=16, **attributes)


JOBS: dict[str, Callable[[], Model]] = {
    "add": lambda: one_node("Add", [ones(2**24)] * 2),
    "add float16": lambda: one_node("Add", [ones(2**24, dtype="float16")] * 2),
    "gelu": lambda: one_node("Gelu", [ones(2**24)]),
    "sum": lambda: one_node("ReduceSum", [ones(2**24)]),
    "softmax": lambda: one_node("Softmax", [ones(4096, 4096)]),
    "layer norm": lambda: one_node("LayerNormalization", [ones(4096, 1024)], ones(1024), ones(1024)),
    "matmul": lambda: one_node("MatMul", [ones(4096, 4096)] * 2),
    "matmul float16": lambda: one_node("MatMul", [ones(4096, 4096, dtype="float16")] * 2),
    "matrix-vector": lambda: one_node("Gemm", [ones(1, 4096)], ones(4096, 4096), transB=1),
    "4-bit decode": lambda: quantized(1),
    "4-bit prefill": lambda: quantized(512),
    "conv": lambda: one_node("Conv", [ones(8, 128, 56, 56)], ones(128, 128, 3, 3), pads=[1] * 4),
    "depthwise conv": lambda: one_node("Conv", [ones(8, 128, 56, 56)], ones(128, 1, 3, 3), pads=[1] * 4, group=128),
    "attention": lambda: attention(2048, 64, unidirectional=1),
    "attention decode": lambda: attention(1, 128),
    "top 40 of 151,936": lambda: one_node("TopK", [ones(1, 151936)], np.array([40]), outputs=2),
    "cumsum of 2^24": lambda: one_node("CumSum", [ones(2**24)], np.array(0)),
}


def mark(**event: str) -> None:
    with open(os.environ["DRY_GPU_LOG"], "a", encoding="utf-8") as log:
        print(json.dumps(event), file=log)


def main() -> None:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # else it looks for a card on the PCI bus
    ort.set_default_logger_severity(3)
    ort.register_execution_provider_library("webgpu", provider.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_name == provider.get_ep_name()][:1], {})
    for name in filter(JOBS.__contains__, sys.argv[1:]):
        model, inputs = JOBS[name]()
        session = ort.InferenceSession(model.SerializeToString(), options)
        session.run(None, inputs)
        mark(begin=name)
        session.run(None, inputs)
        mark(end=name)
    os._exit(0)  # Dawn crashes as it closes the dry GPU


if __name__ == "__main__":
    main()
