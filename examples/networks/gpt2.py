"""GPT-2 and distilgpt2, with the methods of `llama.Llama`."""

import functools
import re
from typing import Any

import tensorweft as tw
from tensorweft import nn

from .llama import Cache

# From the checkpoints' names to ours.
RENAMES = {
    "^transformer.": "",
    r"^h\.": "layers.",
    "^wte": "embed_tokens",
    "^wpe": "embed_positions",
    "attn.c_attn": "qkv",
    "attn.c_proj": "mix",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
}


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, self.heads = config["n_embd"], config["n_head"]
        inner, self.size = config.get("n_inner") or 4 * width, width // self.heads
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.ln_1, self.ln_2 = (nn.LayerNorm(width, config["layer_norm_epsilon"]) for _ in range(2))

    def forward(self, x: tw.Tensor, start: tw.Tensor, keys: tw.Tensor, values: tw.Tensor) -> tw.Tensor:
        count = len(x)
        q, k, v = tw.unstack(self.qkv(self.ln_1(x)).reshape(count, 3, self.heads, self.size), axis=1)
        keys[start : start + count], values[start : start + count] = k, v
        q, k, v = (each.swapaxes(0, 1) for each in (q, keys, values))
        attended = nn.scaled_dot_product_attention(q, k, v, key_lengths=start + tw.arange(count) + 1)
        x = x + self.mix(attended.swapaxes(0, 1).reshape(x.shape))
        return x + self.down(nn.gelu(self.up(self.ln_2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        self.longest = config["n_positions"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["n_embd"])
        self.embed_positions = nn.Embedding(self.longest, config["n_embd"])
        self.layers = [Layer(config) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])
        self.lm_head = nn.Linear(config["n_embd"], config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings", True):
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens: tw.Tensor, start: tw.Tensor, cache: Cache) -> tw.Tensor:
        x = self.embed_tokens(tokens).astype(tw.float32) + self.embed_positions(start + tw.arange(len(tokens)))
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            x = layer(x, start, keys, values)
        return self.ln_f(x)


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> Gpt2:
    scaling = config.get("scale_attn_weights", True), config.get("scale_attn_by_inverse_layer_idx", False)
    if config["activation_function"] != "gelu_new" or scaling != (True, False):
        raise ValueError("This GPT-2 has another activation or attention scale. Choose one like distilgpt2.")
    state = {}
    for name, weight in weights.items():
        if not name.endswith((".attn.bias", ".attn.masked_bias")):  # causal masks
            ours = functools.reduce(lambda name, pair: re.sub(*pair, name), RENAMES.items(), name)
            state[ours] = weight.T if ".c_" in name else weight  # stored as (inputs, outputs)
    with nn.shapes_only():
        model = Gpt2(config)
    model.load_state_dict(state, assign=True)
    return model.eval()
