from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops.elementwise import exp, where

register_gradient(Relu)(lambda dy, y, /, x: {"x": lambda: where(y > 0, dy, 0)})


@register_gradient(Softmax)
def softmax(dy: Tensor, y: Tensor, /, x: Tensor, axes: tuple[int, ...]) -> Thunks:
    return {"x": lambda: y * (dy - (dy * y).sum(axes, keepdims=True))}


@register_gradient(LogSoftmax)
def log_softmax(dy: Tensor, y: Tensor, /, x: Tensor, axes: tuple[int, ...]) -> Thunks:
    return {"x": lambda: dy - exp(y) * dy.sum(axes, keepdims=True)}
