"""tensorweft's side of the benchmarks. This runs in the page, and contenders.js says what a job is."""

import functools
import json
import time
from collections.abc import Callable
from typing import Any

import js
import numpy as np
import pyodide_js
from pyodide.ffi import run_sync, to_js
from pyodide.http import open_url

import tensorweft as tw
from benchmarks import jit, training
from examples import digits
from examples.networks import bert, resnet


def timed(compute: Callable[[], tw.Tensor]) -> Callable[[], Any]:
    def run() -> Any:
        start = time.perf_counter()
        result = compute().numpy()
        seconds = time.perf_counter() - start
        return to_js({"seconds": seconds, "result": result.reshape(-1)})

    return run


def matmul(a: Any, b: Any, size: int) -> Callable[[], Any]:
    x, y = (tw.array(data).reshape(size, size) for data in (a, b))
    return timed(lambda: x @ y)


def _chain(x: tw.Tensor, factor: tw.Tensor, term: tw.Tensor, pairs: int) -> tw.Tensor:
    for _ in range(pairs):
        x = x * factor + term
    return x


def chain(a: Any, b: Any, c: Any, pairs: int) -> Callable[[], Any]:
    return timed(functools.partial(_chain, *map(tw.array, (a, b, c)), pairs))


def jitted_chain(a: Any, b: Any, c: Any, pairs: int, calls: int) -> Callable[[], Any]:
    start, factor, term = map(tw.array, (a, b, c))
    jitted = tw.jit(functools.partial(_chain, pairs=pairs))
    return timed(lambda: functools.reduce(lambda x, _: jitted(x, factor, term), range(calls), start))


def jitted_step(images: Any, labels: Any, w1: Any, w2: Any) -> Callable[[], Any]:
    parameters = digits.initial_parameters()
    for name, data in {"w1": w1, "w2": w2}.items():
        parameters[name] = tw.array(data).reshape(parameters[name].shape)
    velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}
    batch = tw.array(images).reshape(digits.BATCH, -1), tw.array(labels)
    return timed(lambda: digits.train_step(parameters, velocities, batch))


def _built(name: str) -> str:
    return js.URL.new(f"built/{name}", js.location.href).href


def _files(name: str) -> tuple[dict[str, Any], dict[str, tw.Tensor]]:
    return json.load(open_url(_built(f"{name}/config.json"))), tw.load(_built(f"{name}/model.safetensors"), cache=False)


def minilm(ids: Any) -> Callable[[], Any]:
    model, tokens = tw.jit(bert.load(*_files("minilm"))), np.array(ids.to_py())[None]
    return timed(lambda: model(tokens, np.array([tokens.size], np.int32)))


def minilm_onnx(ids: Any) -> Callable[[], Any]:
    model, tokens = tw.jit(run_sync(tw.onnx.load_async(_built("minilm.onnx")))), np.array(ids.to_py(), np.int64)[None]
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return timed(lambda: model(inputs)["last_hidden_state"])


def resnet18(pixels: Any) -> Callable[[], Any]:
    model, images = tw.jit(resnet.load(*_files("resnet"))), np.array(pixels.to_py()).reshape(1, 3, 224, 224)
    return timed(lambda: model(images))


def against_eager() -> str:
    """The rows, as JSON."""
    return json.dumps([jit.long_chain(rounds=3), *jit.training_step()])


def train() -> str:
    """The rows, as JSON. Pyodide's counts of proxies are private, but its own tests rely on them."""
    runtime = pyodide_js._module
    runtime.enable_pyproxy_allocation_tracing()
    gauges = {
        "bytes with pool": lambda: sum(tw.memory()[:2]),
        "JS proxies": lambda: runtime._hiwire_num_refs(),
        "Python proxies": lambda: runtime.pyproxy_alloc_map.size,
    }
    with np.load("digits.npz") as data:
        rows = training.rows((data["pixels"], data["digits"]), gauges)
    runtime.disable_pyproxy_allocation_tracing()
    return json.dumps(rows)
