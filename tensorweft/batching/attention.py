from tensorweft.batching._shared import Names
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Attention


@register_batching(Attention)
def attention(batched: Names, /, scale: float, **inputs: Tensor | None) -> Tensor:
    aligned = {name: x if x is None or name in batched else x[None] for name, x in inputs.items()}
    return ENGINE.run_kernel(Attention, aligned, {"scale": scale})
