"""Writing text with a language model, a token at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tensorweft as tw

from . import gpt2, llama

CHUNK = 32
"""A prompt is processed this many tokens at a time, so that prompts of every length share one trace."""
GPU_CHUNK = 128
"""The same on a GPU, where this many rows fill a matmul's tile, and padding a short prompt costs little."""

Model = llama.Llama | gpt2.Gpt2


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> Model:
    if (network := {"llama": llama, "gpt2": gpt2}.get(config.get("model_type"))) is None:
        raise ValueError(f"This is a {config.get('model_type')} model. Choose a Llama or a GPT-2.")
    return network.load(config, weights)


def new_cache(model: Model, tokens: int, dtype: str = "float32") -> llama.Cache:
    return [tuple(tw.zeros((tokens, layer.heads, layer.size), dtype) for _ in "kv") for layer in model.layers]


def chat(question: str, encode: Callable[[str], list[int]]) -> list[int]:
    """The prompt's tokens for a question: in ChatML if the tokenizer has its markers, else as a text to continue."""
    if len(encode("<|im_start|>")) == len(encode("")) + 1:
        return encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
    return encode(f"Question: {question}\nAnswer:")


def sample(logits: tw.Tensor, temperature: float, top_k: int = 50) -> tw.Tensor:
    """Draw from the softmax of the `top_k` logits, by the Gumbel-max trick. Temperature 0 gives the greedy choice."""
    best, tokens = tw.top_k(logits, top_k)
    noise = -tw.log(-tw.log(tw.random.uniform(top_k, minval=1e-20)))
    return tokens[tw.argmax(best + temperature * noise, keepdims=True)]


class Generator:
    """Continues prompts, in a cache for `context` tokens. After the first prompt it compiles nothing.

    By default the cache is float16, which halves the memory that each token reads, but float32 on the CPU.
    """

    def __init__(self, model: Model, context: int = 1024, cache_dtype: str | None = None) -> None:
        self.model, self.context, device = model, min(context, model.longest), tw.zeros(1).device
        self.chunk = min(GPU_CHUNK if "hardware adapter" in device.description else CHUNK, self.context)
        self.cache = new_cache(model, self.context, cache_dtype or ("float32" if device == "cpu" else "float16"))
        self._read, self._step = tw.jit(self._read), tw.jit(self._step)

    def _read(self, tokens: tw.Tensor, start: tw.Tensor) -> None:
        self.model(tokens, start, self.cache)

    def _step(self, token: tw.Tensor, position: tw.Tensor, temperature: float) -> tuple[tw.Tensor, tw.Tensor]:
        return sample(self.model.lm_head(self.model(token, position, self.cache))[0], temperature), position + 1

    def __call__(self, prompt: Sequence[int], temperature: float = 0.0) -> Iterator[tw.Tensor]:
        """Tokens until the context is full, each a tensor on the device. It reads nothing back."""
        if not 0 < len(prompt) <= self.context:
            raise ValueError(f"The prompt has {len(prompt)} tokens, and must have from 1 to {self.context}.")
        padded = np.array([*prompt, *[0] * self.chunk], np.int32)  # later tokens overwrite what the padding leaves
        for start in range(0, max(len(prompt) - 1, 1), self.chunk):
            start = min(start, self.context - self.chunk)  # the last chunk must not pass the end of the cache
            self._read(padded[start : start + self.chunk], tw.array(start))
        token, position = tw.array([prompt[-1]]), tw.array(len(prompt) - 1)
        for _ in range(len(prompt), self.context + 1):
            token, position = self._step(token, position, float(temperature))
            yield token


class Stream:
    """Decodes tokens one by one. A token's text depends on the earlier ones, and a character may span several."""

    def __init__(self, decode: Callable[[list[int]], str]) -> None:
        self.decode, self.tokens, self.shown = decode, [], 0

    def add(self, token: int) -> str:
        """The characters that the token completes."""
        self.tokens.append(token)
        piece = self.decode(self.tokens).rstrip("\ufffd")[self.shown :]  # without a partial character
        self.shown += len(piece)
        return piece
