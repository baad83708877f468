"""Gradients of sorting."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks, no_gradient
from tensorweft.kernel_names import Partition, SearchSorted, Sort, TopK
from tensorweft.ops._shared.along_axis import picked, unpicked, unsorted
from tensorweft.ops.sorting.basic import argsort

register_vjp(SearchSorted)(no_gradient)


@register_vjp(Sort)
def sort(y: Tensor, needed: Needed, /, x: Tensor, descending: bool) -> Pullbacks:
    return {"x": lambda dy: unsorted(dy, argsort(x, descending=descending))}


@register_vjp(Partition)
def partition(y: Tensor, needed: Needed, /, x: Tensor, places: tuple[int, ...]) -> Pullbacks:
    """Each backend has its own order between the places. Sorting both `x` and `y` tells which element went where."""
    return {"x": lambda dy: unsorted(picked(dy, argsort(y)), argsort(x))}


@register_vjp(TopK)
def top_k(y: tuple[Tensor, Tensor], needed: Needed, /, x: Tensor, k: int) -> Pullbacks:
    positions, length = y[1], x.shape[-1]
    return {"x": lambda dy: unpicked(dy[0], positions, length)}
