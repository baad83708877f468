from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Correlate
from tensorweft.ops.manipulation.reshaping import flip
from tensorweft.ops.signal import correlated


@register_gradient(Correlate)
def correlate(dy: Tensor, y: Tensor, /, a: Tensor, b: Tensor, start: int, size: int) -> Thunks:
    a_size, b_size = a.size, b.size
    return {
        "a": lambda: correlated(dy, flip(b), b_size - 1 - start, a_size),
        "b": lambda: flip(correlated(dy, a, a_size - 1 - start, b_size)),
    }
