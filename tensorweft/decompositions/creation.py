from tensorweft.decompositions._shared.floats import constant
from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Fill
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.reshaping import broadcast_to


@register_decomposition(Fill)
def fill(x: Tensor, shape: Shape) -> Tensor:
    """Copy through `where`, which writes every element to new memory and changes no bit."""
    return where(broadcast_to(constant(True, x, dtypes.bool_), shape), x, x)
