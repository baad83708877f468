"""Gradients of the activation functions that are kernels."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops._shared.composite import composite
from tensorweft.ops.elementwise import exp, where

_through_relu = composite(lambda dy, y: where(y > 0, dy, 0))
_through_softmax = composite(lambda dy, y, axes: y * (dy - (dy * y).sum(axes, keepdims=True)))
_through_log_softmax = composite(lambda dy, y, axes: dy - exp(y) * dy.sum(axes, keepdims=True))

register_vjp(Relu)(lambda y, _, /, x: {"x": lambda dy: _through_relu(dy, y)})


@register_vjp(Softmax)
def softmax(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    return {"x": lambda dy: _through_softmax(dy, y, axes=axes)}


@register_vjp(LogSoftmax)
def log_softmax(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    return {"x": lambda dy: _through_log_softmax(dy, y, axes=axes)}
