"""The benchmark's three models with seeded random weights. They are as fast as the real ones, and need no download."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tensorweft as tw
from benchmarks.peers.workloads import CONTEXT, TOKENS
from examples.networks import bert, gpt2, resnet

LAYERS, HEADS, BERT_EPSILON = 6, 12, 1e-12
_MINILM = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "layer_norm_eps": BERT_EPSILON,
    "vocab_size": 30522,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}
_DISTILGPT2 = {
    "n_embd": 768,
    "n_head": HEADS,
    "n_layer": LAYERS,
    "n_positions": 1024,
    "layer_norm_epsilon": 1e-5,
    "vocab_size": 50257,
}


class Model(NamedTuple):
    weights: dict[str, tw.Tensor]
    inputs: list[np.ndarray]
    compute: Callable[[], tw.Tensor]


def build(op: str) -> Model:
    """Build a model on the current backend. Its weights are the same on every backend."""
    tw.random.seed(0)
    rng = np.random.default_rng(0)
    if op == "minilm":
        module = bert.Bert(_MINILM).eval()
        inputs = [rng.integers(1000, 20_000, (1, TOKENS), np.int32), np.int32([TOKENS])]
    elif op == "resnet":
        module = resnet.ResNet(resnet.DEPTHS["resnet18"], 1000).eval()
        inputs = [rng.standard_normal((1, 3, 224, 224), np.float32)]
    else:
        module = gpt2.Gpt2(_DISTILGPT2).eval()
        inputs = [np.int32([1000]), *rng.standard_normal((2 * LAYERS, CONTEXT, HEADS, 64), np.float32)]
    first, *rest = tensors = list(map(tw.array, inputs))
    if op == "decode":
        position, cache = tw.array(CONTEXT - 1), list(zip(rest[::2], rest[1::2], strict=True))
        step = tw.jit(lambda token, position: module.lm_head(module(token, position, cache)))
        return Model(module.state_dict(), inputs, lambda: step(first, position))
    forward = tw.jit(module)
    return Model(module.state_dict(), inputs, lambda: forward(*tensors))
