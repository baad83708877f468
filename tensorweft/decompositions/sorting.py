from tensorweft.decompositions._shared.floats import each_part
from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import SearchSorted, Sort
from tensorweft.ops._shared.along_axis import picked
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.elementwise import imag, isnan, real, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.sorting.basic import argsort


@register_decomposition(Sort)
def sort(x: Tensor, descending: bool) -> Tensor:
    return picked(x, argsort(x, descending=descending))


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return (a < b) ^ (isnan(b) & (a == a))
    if a.dtype.kind != "c":
        return a < b
    # Complex numbers sort by which of their parts are NaN, and then by the others.
    first, second = (2 * cast(isnan(real(z)), dtypes.int32) + isnan(imag(z)) for z in (a, b))
    a, b = (each_part(lambda values: where(isnan(values), 0, values), z) for z in (a, b))
    return where(first == second, a < b, first < second)


@register_decomposition(SearchSorted)
def searchsorted(table: Tensor, values: Tensor, side: str) -> Tensor:
    """A bisection for all values at once. Each answer is among the `candidates` places from `first` on."""
    first, candidates = zeros(values.shape, dtypes.int32, device=values.device), table.size + 1
    while half := candidates // 2:
        probe = unchecked_take(table, first + (half - 1))
        is_later = _sorts_before(probe, values) if side == "left" else ~_sorts_before(values, probe)
        first, candidates = where(is_later, first + half, first), candidates - half
    return first
