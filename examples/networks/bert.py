"""BERT as a sentence encoder: the mean of the last layer's vectors, scaled to length 1."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft import nn

# From the checkpoints' names to ours.
RENAMES = {
    "embeddings.LayerNorm": "norm",
    "embeddings.": "",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "mix",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm2",
}


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.norm1, self.norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))

    def forward(self, x: tw.Tensor, lengths: tw.Tensor) -> tw.Tensor:
        q, k, v = (
            f(x).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for f in (self.query, self.key, self.value)
        )
        attended = nn.scaled_dot_product_attention(q, k, v, key_lengths=lengths[:, None, None])
        x = self.norm1(x + self.mix(attended.swapaxes(1, 2).reshape(x.shape)))
        return self.norm2(x + self.down(nn.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width = config["hidden_size"]
        self.word = nn.Embedding(config["vocab_size"], width)
        self.position = nn.Embedding(config["max_position_embeddings"], width)
        self.token_type = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]

    def forward(self, tokens: tw.Tensor, lengths: tw.Tensor) -> tw.Tensor:
        x = self.norm(self.word(tokens) + self.position.weight[: tokens.shape[1]] + self.token_type.weight[0])
        for layer in self.layers:
            x = layer(x, lengths)
        return x


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> Bert:
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError(f"This is a {config.get('model_type')} model. Choose a BERT with GELU, such as MiniLM.")
    state = {}
    for name, weight in weights.items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            name = name.replace("_embeddings", "")
            state[functools.reduce(lambda name, pair: name.replace(*pair), RENAMES.items(), name)] = weight
    with nn.shapes_only():
        model = Bert(config)
    model.load_state_dict(state, assign=True)
    return model.eval()


Encoder = Callable[[tw.Tensor, tw.Tensor], tw.Tensor]


@tw.jit
def pooled(model: Encoder, tokens: tw.Tensor, lengths: tw.Tensor) -> tw.Tensor:
    is_token = tw.arange(tokens.shape[1]) < lengths[:, None]
    return nn.normalize(tw.where(is_token[..., None], model(tokens, lengths), 0).sum(1))


def embed(model: Encoder, sentences: Sequence[Sequence[int]], longest: int = 256, batch: int = 32) -> tw.Tensor:
    """A unit vector for each list of tokens. A list longer than `longest` is truncated, but keeps its last token."""
    vectors = []
    for start in range(0, len(sentences), batch):
        rows = [[*row[:-1][: longest - 1], row[-1]] for row in sentences[start : start + batch]]
        lengths = np.array([len(row) for row in rows], np.int32)
        width = min(-(-lengths.max() // 16) * 16, longest)  # few widths, so few traces
        tokens = np.zeros((len(rows), width), np.int32)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        vectors.append(pooled(model, tokens, lengths))
    return tw.concatenate(vectors)
