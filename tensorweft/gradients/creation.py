"""Gradients of filling a tensor and moving it to another device."""

from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import Fill, Transfer

register_vjp(Fill)(lambda y, _, /, x, shape: {"x": lambda dy: dy})


@register_vjp(Transfer)
def transfer(y: Tensor, needed: Needed, /, x: Tensor, target: Backend) -> Pullbacks:
    source = x.device
    return {"x": lambda dy: dy.to_device(source)}
