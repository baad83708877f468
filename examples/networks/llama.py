"""A language model of Llama's kind, such as SmolLM2. It computes in float32, however its weights are stored."""

from typing import Any

import tensorweft as tw
from tensorweft import nn

Cache = list[tuple[tw.Tensor, tw.Tensor]]
"""Each layer's keys and values, as (tokens, heads, size)."""


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.size = config.get("head_dim") or width // config["num_attention_heads"]
        self.heads, attended = config["num_key_value_heads"], config["num_attention_heads"] * self.size
        self.base = (config.get("rope_parameters") or config).get("rope_theta", 10_000)
        self.q_proj, self.o_proj = nn.Linear(width, attended, bias=False), nn.Linear(attended, width, bias=False)
        self.k_proj, self.v_proj = (nn.Linear(width, self.heads * self.size, bias=False) for _ in range(2))
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)
        self.input_layernorm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.post_attention_layernorm = nn.RMSNorm(width, config["rms_norm_eps"])

    def forward(self, x: tw.Tensor, start: tw.Tensor, keys: tw.Tensor, values: tw.Tensor) -> tw.Tensor:
        count, normed = len(x), self.input_layernorm(x)
        positions = start + tw.arange(count)
        q, k, v = (f(normed).reshape(count, -1, self.size) for f in (self.q_proj, self.k_proj, self.v_proj))
        q, k = (nn.rotary_embedding(each.swapaxes(0, 1), positions, base=self.base) for each in (q, k))
        keys[start : start + count], values[start : start + count] = k.swapaxes(0, 1), v
        k, v = keys.swapaxes(0, 1), values.swapaxes(0, 1)
        attended = nn.scaled_dot_product_attention(q, k, v, enable_gqa=True, key_lengths=positions + 1)
        x = x + self.o_proj(attended.swapaxes(0, 1).reshape(count, -1))
        normed = self.post_attention_layernorm(x)
        return x + self.down_proj(nn.silu(self.gate_proj(normed)) * self.up_proj(normed))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        self.longest = config["max_position_embeddings"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.lm_head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens: tw.Tensor, start: tw.Tensor, cache: Cache) -> tw.Tensor:
        """Write the tokens into the cache from `start` on, and return the input for `lm_head`."""
        x = self.embed_tokens(tokens).astype(tw.float32)
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            x = layer(x, start, keys, values)
        return self.norm(x)


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> Llama:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {"rope_type": "default"}
    if rope.get("rope_type") != "default" or config["hidden_act"] != "silu":
        raise ValueError("This Llama scales its rotary embedding, or has another activation. Choose one like SmolLM2.")
    with nn.shapes_only():
        model = Llama(config)
    short = {
        name.removeprefix("model.").replace("self_attn.", "").replace("mlp.", ""): x for name, x in weights.items()
    }
    model.load_state_dict(short, assign=True)
    return model.eval()
