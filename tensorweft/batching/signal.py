from tensorweft.batching._shared import Names
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Correlate
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import flip, ravel
from tensorweft.ops.signal import correlated

_PRODUCTS_PER_ELEMENT = 16  # held at one time, which bounds the memory


@register_batching(Correlate)
def correlate(batched: Names, /, a: Tensor, b: Tensor, start: int, size: int) -> Tensor:
    """Signals with a shared filter are concatenated, and correlated in one call.

    That gives the "valid" part of each result. The edges, and all results of batched filters, are summed directly.
    """
    taps, signal = sorted((a, flip(b, -1)), key=lambda x: (x.shape[-1], x.ndim))
    if taps.ndim == 2 or not signal.size:
        return concatenate(_sums(signal, taps, start, start + size), -1)
    first, stop = taps.size - 1, signal.shape[1]
    whole = correlated(ravel(signal), flip(taps), first, signal.size).reshape(signal.shape)[:, : stop - first]
    return concatenate([*_sums(signal, taps, start, first), whole, *_sums(signal, taps, stop, start + size)], -1)


def _sums(signal: Tensor, taps: Tensor, start: int, stop: int) -> list[Tensor]:
    """Elements `start` to `stop` of the convolution, in blocks.

    It masks the edges, since zero padding times NaN is NaN.
    """
    length, count = signal.shape[-1], taps.shape[-1]
    delays, block = arange(count, device=taps.device), _PRODUCTS_PER_ELEMENT * length // count
    sums = []
    for first in range(start, stop, block):
        positions = arange(first, min(first + block, stop), device=taps.device)[:, None] - delays
        overlaps = (positions >= 0) & (positions < length)
        windows = unchecked_take(signal, where(overlaps, positions, length), -1)
        sums.append((windows * where(overlaps, taps[..., None, :], 0)).sum(-1))
    return sums
