"""tinygrad's side, on its WebGPU backend. Setting BEAM=2 lets it search for kernels, which takes hours in software."""

import functools
import os
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import programs
from benchmarks.peers.workloads import LEARNING_RATE, MODELS, STEPS, Workload, operands

_SUFFIX = {"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so")
_DAWN = [each for each in (resources.files("pydawn") / "lib").iterdir() if each.name.endswith(_SUFFIX)]
os.environ.setdefault("WEBGPU_PATH", str(next((e for e in _DAWN if os.uname().machine in e.name), _DAWN[0])))
os.environ["DEV"] = "WEBGPU"

from tinygrad import Device, Tensor, TinyJit  # noqa: E402 (it reads those variables)
from tinygrad.nn.onnx import OnnxRunner  # noqa: E402

_LAYERS = programs.Layers(Tensor.relu, Tensor.softmax, Tensor.log_softmax, Tensor.layernorm, Tensor.transpose)
_OPS = {
    **programs.COMMON,
    "conv2d": functools.partial(Tensor.conv2d, padding=1),
    "attention": Tensor.scaled_dot_product_attention,
    "softmax": Tensor.softmax,
    "layer_norm": lambda x, weight, bias: x.layernorm() * weight + bias,
    "sort": lambda x: x.sort()[0],
}


def _step(op: str, x: Tensor, labels: Tensor, *parameters: Tensor) -> Tensor:
    loss = programs.LOSSES[op](parameters, _LAYERS, x, labels)
    gradients = loss.gradient(*parameters)
    loss.realize(*gradients)
    Tensor.realize(
        *(each.assign(each - LEARNING_RATE * step) for each, step in zip(parameters, gradients, strict=True))
    )
    return loss


class _Result:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.tensor.numpy()


def prepare(workload: Workload, folder: Path) -> Callable[[], Any]:
    """Like `ours.prepare`. Every workload but the eager one uses TinyJit, which takes effect from the third run."""
    if (op := workload.op) in MODELS:
        runner, inputs = OnnxRunner(folder / f"{op}.onnx"), dict(np.load(folder / f"{op}.npz"))

        def function(*xs: Tensor) -> Tensor:
            return next(iter(runner(dict(zip(inputs, xs, strict=True))).values()))

        arrays = list(inputs.values())
    else:
        function, arrays = functools.partial(_step, op) if op in STEPS else _OPS[op], operands(workload)
    tensors = [Tensor(x).realize() for x in arrays]
    compute = function if op == "small_eager" else TinyJit(lambda *xs: function(*xs).contiguous().realize())

    def run() -> Any:
        result = compute(*tensors)
        if workload.reads_result:
            return result.numpy()
        Device[Device.DEFAULT].synchronize()
        return _Result(result)

    return run
