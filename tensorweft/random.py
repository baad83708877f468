"""Seeded random tensors, with the same bits on every backend."""

from tensorweft.ops.random.generator import Generator, default_rng
from tensorweft.ops.random.samplers import get_state, normal, seed, set_state, truncated_normal, uniform

__all__ = ["Generator", "default_rng", "get_state", "normal", "seed", "set_state", "truncated_normal", "uniform"]
