"""Seeded random tensors, with the same bits on every backend."""

from tensorweft.ops.random import get_state, normal, seed, set_state, uniform

__all__ = ["get_state", "normal", "seed", "set_state", "uniform"]
