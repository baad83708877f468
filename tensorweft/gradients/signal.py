"""Gradients of correlation."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import Correlate
from tensorweft.ops.manipulation.reshaping import flip
from tensorweft.ops.signal import correlated


@register_vjp(Correlate)
def correlate(y: Tensor, needed: Needed, /, a: Tensor, b: Tensor, start: int, size: int) -> Pullbacks:
    a_size, b_size = a.size, b.size
    return {
        "a": lambda dy: correlated(dy, flip(b), b_size - 1 - start, a_size),
        "b": lambda dy: flip(correlated(dy, a, a_size - 1 - start, b_size)),
    }
