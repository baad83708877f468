"""A language model of Llama's kind, such as SmolLM2. It computes in float32, however its weights are stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft import nn

CHUNK = 32
"""A prompt is read so many tokens at a time, so that every length shares one trace."""

Cache = list[tuple[tw.Tensor, tw.Tensor]]
"""Each layer's keys and values, as (tokens, heads, size)."""


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.size, self.base = width // config["num_attention_heads"], config["rope_theta"]
        self.heads = config["num_key_value_heads"]
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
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
        x = x + self.o_proj(attended.swapaxes(0, 1).reshape(x.shape))
        normed = self.post_attention_layernorm(x)
        return x + self.down_proj(nn.silu(self.gate_proj(normed)) * self.up_proj(normed))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.lm_head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens: tw.Tensor, start: tw.Tensor, cache: Cache) -> tw.Tensor:
        """Write the tokens into the cache from `start` on, and give what `lm_head` takes."""
        x = self.embed_tokens(tokens).astype(tw.float32)
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            x = layer(x, start, keys, values)
        return self.norm(x)

    def new_cache(self, tokens: int) -> Cache:
        return [tuple(tw.zeros((tokens, layer.heads, layer.size)) for _ in "kv") for layer in self.layers]


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> Llama:
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise ValueError(f"This is a {config.get('model_type')} model. Choose a Llama with no rope_scaling.")
    with nn.shapes_only():
        model = Llama(config)
    short = {
        name.removeprefix("model.").replace("self_attn.", "").replace("mlp.", ""): x for name, x in weights.items()
    }
    model.load_state_dict(short, assign=True)
    return model.eval()


def chat(question: str) -> str:
    """A question in ChatML, as SmolLM2's instruction models were trained on."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def sample(logits: tw.Tensor, temperature: float, top_k: int = 50) -> tw.Tensor:
    """The largest logit after Gumbel noise is a draw from their softmax. At temperature 0 it is the greedy choice."""
    best, tokens = tw.top_k(logits, top_k)
    noise = -tw.log(-tw.log(tw.random.uniform(top_k, minval=1e-20)))
    return tokens[tw.argmax(best + temperature * noise, keepdims=True)]


class Generator:
    """Continues prompts, in a cache for `context` tokens. After the first prompt it compiles nothing."""

    def __init__(self, model: Llama, context: int = 1024) -> None:
        self.model, self.context, self.cache = model, context, model.new_cache(context)
        self._read, self._step = tw.jit(self._read), tw.jit(self._step)

    def _read(self, tokens: tw.Tensor, start: tw.Tensor) -> None:
        self.model(tokens, start, self.cache)

    def _step(self, token: tw.Tensor, position: tw.Tensor, temperature: float) -> tuple[tw.Tensor, tw.Tensor]:
        return sample(self.model.lm_head(self.model(token, position, self.cache))[0], temperature), position + 1

    def __call__(self, prompt: Sequence[int], temperature: float = 0.0) -> Iterator[tw.Tensor]:
        """Tokens until the context is full, each a tensor on the device. It reads nothing back."""
        if not 0 < len(prompt) <= self.context:
            raise ValueError(f"The prompt has {len(prompt)} tokens, and must have from 1 to {self.context}.")
        padded = np.array([*prompt, *[0] * CHUNK], np.int32)  # later tokens overwrite what the padding leaves
        for start in range(0, max(len(prompt) - 1, 1), CHUNK):
            self._read(padded[start : start + CHUNK], tw.array(start))
        token, position = tw.array([prompt[-1]]), tw.array(len(prompt) - 1)
        for _ in range(len(prompt), self.context + 1):
            token, position = self._step(token, position, float(temperature))
            yield token
