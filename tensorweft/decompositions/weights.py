from tensorweft.decompositions._shared.floats import widened
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Linear
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.weights import widened_matrix


@register_decomposition(Linear)
def linear(x: Tensor, weight: Tensor, scales: Tensor | None, offsets: Tensor | None) -> Tensor:
    wide = widened(x)
    return cast(wide @ widened_matrix(weight, scales, offsets, wide.dtype).T, x.dtype)
