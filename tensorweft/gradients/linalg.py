"""Gradients of the matrix product."""

from tensorweft.engine.registry import register_vjp
from tensorweft.kernel_names import MatMul

register_vjp(MatMul)(lambda y, _, /, a, b, dtype: {"a": lambda dy: dy @ b.mT, "b": lambda dy: a.mT @ dy})
