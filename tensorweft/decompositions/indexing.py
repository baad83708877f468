from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Index
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assign, Scatter
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.manipulation.reshaping import broadcast_to, ravel, reshaped, sliced


@register_decomposition(Assign)
def assign(x: Tensor, update: Tensor, index: Index) -> Tensor:
    everywhere = arange(x.size, dtype=position_dtype(x.size), device=x.device)
    positions = sliced(reshaped(everywhere, x.shape), index)
    inputs = {"x": x, "updates": ravel(broadcast_to(update, positions.shape)), "indices": ravel(positions)}
    return ENGINE.run_kernel(Scatter, inputs, {"shape": (x.size,), "axis": 0})
