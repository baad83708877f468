"""Gradients of the activation functions that are kernels."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops.elementwise import exp, where

register_vjp(Relu)(lambda y, _, /, x: {"x": lambda dy: where(y > 0, dy, 0)})


@register_vjp(Softmax)
def softmax(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    return {"x": lambda dy: y * (dy - (dy * y).sum(axes, keepdims=True))}


@register_vjp(LogSoftmax)
def log_softmax(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    return {"x": lambda dy: dy - exp(y) * dy.sum(axes, keepdims=True)}
