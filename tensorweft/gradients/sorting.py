"""Gradients of sorting."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks, no_gradient
from tensorweft.kernel_names import SearchSorted, Sort
from tensorweft.ops._shared.along_axis import unsorted
from tensorweft.ops.sorting.basic import argsort

register_vjp(SearchSorted)(no_gradient)


@register_vjp(Sort)
def sort(y: Tensor, needed: Needed, /, x: Tensor, descending: bool) -> Pullbacks:
    return {"x": lambda dy: unsorted(dy, argsort(x, descending=descending))}
