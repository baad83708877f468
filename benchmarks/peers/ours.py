"""tensorweft's side of the comparisons. It also runs in a page, where the files are behind URLs."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorweft as tw
from benchmarks.peers import programs
from benchmarks.peers.workloads import CONTEXT, LEARNING_RATE, MODELS, STEPS, TOKENS, Workload, operands
from examples.networks import bert, generation, resnet
from tensorweft import nn

LAYERS = programs.Layers(nn.relu, nn.softmax, nn.log_softmax, lambda x: nn.layer_norm(x, x.shape[-1]), tw.swapaxes)
_OPS = {
    **programs.COMMON,
    "conv2d": functools.partial(nn.conv2d, padding=1),
    "attention": nn.scaled_dot_product_attention,
    "softmax": nn.softmax,
    "layer_norm": lambda x, weight, bias: nn.layer_norm(x, x.shape[-1], weight, bias),
    "sort": tw.sort,
}
_JITTED = {"chain", "small_compiled"}


def _step(op: str, x: tw.Tensor, labels: tw.Tensor, *parameters: tw.Tensor) -> tw.Tensor:
    loss, gradients = tw.value_and_grad(programs.LOSSES[op])(parameters, LAYERS, x, labels)
    for each, gradient in zip(parameters, gradients, strict=True):
        each -= LEARNING_RATE * gradient
    return loss


def _model(op: str, place: str, read_text: Callable[[str], str]) -> Callable[[], tw.Tensor]:
    config, load = json.loads(read_text(f"{place}/{op}/config.json")), functools.partial(tw.load, cache=False)
    weights, inputs = load(f"{place}/{op}/model.safetensors"), load(f"{place}/{op}.npz", device="cpu")
    first = next(iter(inputs.values())).numpy()
    if op == "minilm":
        return functools.partial(tw.jit(bert.load(config, weights)), first.astype(np.int32), np.int32([TOKENS]))
    if op == "resnet":
        return functools.partial(tw.jit(resnet.load(config, weights)), first)
    model, cache = generation.load(config, weights), load(f"{place}/cache.safetensors")
    step = tw.jit(lambda token, position: model.lm_head(model(token, position, cache)))
    return functools.partial(step, first, tw.array(CONTEXT - 1))


def computation(workload: Workload, place: str, read_text: Callable[[str], str]) -> Callable[[], tw.Tensor]:
    """A function that queues the workload once."""
    if (op := workload.op) in MODELS:
        return _model(op, place, read_text)
    function = functools.partial(_step, op) if op in STEPS else _OPS[op]
    function = tw.jit(function) if op in (*STEPS, *_JITTED) else function
    return functools.partial(function, *map(tw.array, operands(workload)))


def prepare(workload: Workload, place: str, read_text: Callable[[str], str]) -> Callable[[], Any]:
    """A function that runs the workload once, waits as `reads_result` says, and returns an array-like result."""
    compute = computation(workload, place, read_text)

    def run() -> Any:
        result = compute()
        if workload.reads_result:
            return result.numpy()
        tw.synchronize()
        return result

    return run
