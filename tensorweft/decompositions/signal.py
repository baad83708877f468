from tensorweft.decompositions._shared.floats import joined, rounded_once, with_last_axis
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Correlate
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import flip

_PRODUCTS_AT_ONCE = 2**20


@register_decomposition(Correlate)
@rounded_once
def correlate(a: Tensor, b: Tensor, start: int, size: int) -> Tensor:
    """Direct sums, a block of results at a time. Padding with zeros would spread an infinity or a NaN too far."""
    taps, signal = sorted((a, flip(b)), key=len)
    delays, block = arange(taps.size, device=a.device), max(_PRODUCTS_AT_ONCE // taps.size, 1)
    sums = []
    for first in range(start, start + size, block):
        positions = with_last_axis(arange(first, min(first + block, start + size), device=a.device)) - delays
        overlaps = (positions > -1) & (positions < signal.size)
        sums.append(where(overlaps, unchecked_take(signal, positions) * taps, 0).sum(1, a.dtype))
    return joined(sums, 0)
