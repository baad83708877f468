"""Checks for code written with tensorweft."""

from tensorweft.testing._checks import assert_allclose, check_grads

__all__ = ["assert_allclose", "check_grads"]
