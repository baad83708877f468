from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Fill, Transfer

register_gradient(Fill)(lambda dy, y, /, x, shape: {"x": lambda: dy})


@register_gradient(Transfer)
def transfer(dy: Tensor, y: Tensor, /, x: Tensor, target: Backend) -> Thunks:
    source = x.device
    return {"x": lambda: dy.to_device(source)}
