"""The right result of each workload: from NumPy and autograd in float64, and from onnxruntime for the models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np

from benchmarks.peers import programs
from benchmarks.peers.workloads import CHECKED_RUN, LEARNING_RATE, MODELS, STEPS, Workload, operands


def layers_in(xp: Any) -> programs.Layers:
    """The layers for NumPy, or for a library with NumPy's API."""

    def log_softmax(x: Any) -> Any:
        shifted = x - xp.max(x, -1, keepdims=True)
        return shifted - xp.log(xp.sum(xp.exp(shifted), -1, keepdims=True))

    def normalize(x: Any) -> Any:
        centered = x - xp.mean(x, -1, keepdims=True)
        return centered / xp.sqrt(xp.mean(centered**2, -1, keepdims=True) + 1e-5)

    return programs.Layers(
        lambda x: xp.maximum(x, 0), lambda x: xp.exp(log_softmax(x)), log_softmax, normalize, xp.swapaxes
    )


def _conv2d(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, weight, optimize=True)


_LAYERS = layers_in(anp)
_OPS: dict[str, Callable[..., np.ndarray]] = {
    **programs.COMMON,
    "conv2d": _conv2d,
    "attention": lambda *qkv: programs.attention(_LAYERS, *qkv),
    "softmax": _LAYERS.softmax,
    "layer_norm": lambda x, weight, bias: _LAYERS.normalize(x) * weight + bias,
    "sort": np.sort,
}


def answer(workload: Workload, folder: Path) -> np.ndarray:
    """The expected result of a workload. `folder` holds the files that `graphs.build` writes."""
    if workload.op in MODELS:
        import onnxruntime  # the GPU report does without it

        with np.load(folder / f"{workload.op}.npz") as inputs:
            return onnxruntime.InferenceSession(folder / f"{workload.op}.onnx").run(None, dict(inputs))[0]
    arrays = [x.astype(float) for x in operands(workload)]
    if workload.op not in STEPS:
        return _OPS[workload.op](*arrays)
    x, labels, *parameters = arrays
    for _ in range(CHECKED_RUN):
        loss, gradients = autograd.value_and_grad(programs.LOSSES[workload.op])(parameters, _LAYERS, x, labels)
        parameters = [each - LEARNING_RATE * gradient for each, gradient in zip(parameters, gradients, strict=True)]
    return np.asarray(loss)
