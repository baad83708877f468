"""Two layers of a Llama with SmolLM2's sizes and 4-bit weights."""

from typing import Any

from benchmarks.dry.jobs import Job, ones
from examples.networks import generation, llama
from tensorweft import nn

CONFIG = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 2048,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


def generator() -> generation.Generator:
    return generation.Generator(nn.quantize_weights(llama.Llama(CONFIG).eval(), bits=4))


def token() -> tuple[Any, ...]:
    """Sampling is included."""
    return generator()._step, ones(1, dtype="int32"), ones(1, dtype="int32")[0], 1.0


def prompt_chunk() -> tuple[Any, ...]:
    return generator()._read, ones(generation.GPU_CHUNK, dtype="int32"), ones(1, dtype="int32")[0]


JOBS = {
    "a Llama's token": Job(token, dispatches=24, workgroups=512),
    "a Llama's prompt chunk": Job(prompt_chunk, dispatches=25, workgroups=128),
}
