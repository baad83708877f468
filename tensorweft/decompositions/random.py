"""The same bits as on every other backend, from 32-bit integers alone."""

import math

from tensorweft.decompositions._shared.floats import constant
from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import NormalFromBits, RandomBits
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import minimum, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import reshaped, sliced

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


@register_decomposition(RandomBits)
def random_bits(key: Tensor, shape: Shape) -> Tensor:
    """Threefry-2x32: five groups of four rounds, with a key injection after each group."""
    first, second = sliced(key, (0,)), sliced(key, (1,))
    schedule = first, second, first ^ second ^ 0x1BD11BDA
    low, high = first, arange(math.prod(shape), dtype=dtypes.uint32, device=key.device) + second
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            low = low + high
            high = (high << rotation) ^ (high >> 32 - rotation) ^ low
        low, high = low + schedule[group % 3], high + (schedule[(group + 1) % 3] + group)
    return reshaped(low ^ high, shape)


def _leading_zeros(words: Tensor) -> Tensor:
    """Count the leading zero bits of each word. No word may be 0."""
    count = constant(0, words)
    for width in (16, 8, 4, 2, 1):
        count = where(words << count < 1 << 32 - width, count + width, count)
    return count


def _upper_product(a: Tensor, b: Tensor) -> Tensor:
    """The upper 32 bits of the 64-bit product, computed from 16-bit halves so that nothing overflows."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


@register_decomposition(NormalFromBits)
def normal_from_bits(bits: Tensor) -> Tensor:
    from tensorweft.kernels._shared.random import SCALE_BITS, quantile_table  # imports `statistics`, which is slow

    tail = (bits << 1) + 1
    zeros = _leading_zeros(tail)
    fraction, rows = tail << zeros << 1, cast(zeros, dtypes.int32)
    total = constant(0, bits)
    for coefficients in quantile_table().T[::-1]:
        term = unchecked_take(constant(coefficients, bits), rows)
        total = term - minimum(term, _upper_product(fraction, total))
    excess = 8 - _leading_zeros(total | 1 << 23)  # cut to 24 bits, which any backend converts exactly
    size = cast(total >> excess << excess, dtypes.float32) * 2.0**-SCALE_BITS
    return where(bits < 1 << 31, size, -size)
