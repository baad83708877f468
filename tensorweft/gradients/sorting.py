from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import no_gradient
from tensorweft.kernel_names import SearchSorted, Sort
from tensorweft.ops._shared.along_axis import unsorted
from tensorweft.ops.sorting.basic import argsort

register_gradient(SearchSorted)(no_gradient)


@register_gradient(Sort)
def sort(dy: Tensor, y: Tensor, /, x: Tensor, descending: bool) -> Thunks:
    return {"x": lambda: unsorted(dy, argsort(x, descending=descending))}
