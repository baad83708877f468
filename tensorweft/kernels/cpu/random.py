import math

import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import NormalFromBits, RandomBits
from tensorweft.kernels.cpu._shared import Array

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


@register_kernel(RandomBits, "cpu")
def random_bits(key: Array, shape: Shape) -> Array:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011) of the counters (0, i); its two words are xored."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    high = np.arange(math.prod(shape), dtype=np.uint32) + keys[1]
    low = np.full_like(high, keys[0])
    for step in range(20):
        rotation = _ROTATIONS[step % 8]
        low += high
        high = (high << rotation | high >> 32 - rotation) ^ low
        if step % 4 == 3:
            injection = step // 4 + 1
            low += keys[injection % 3]
            high += keys[(injection + 1) % 3] + np.uint32(injection)
    bits: Array = low ^ high
    return bits.reshape(shape)


@register_kernel(NormalFromBits, "cpu")
def normal_from_bits(bits: Array) -> Array:
    from tensorweft.kernels._shared.random import SCALE_BITS, quantile_table  # imports `statistics`, which is slow

    words = bits.reshape(-1)
    tail = words << 1 | 1
    zeros = 32 - _bit_length(tail)
    fraction = (tail << zeros << 1).astype(np.uint64)
    scaled = np.zeros_like(words)
    for coefficients in quantile_table().T[::-1]:
        term = coefficients[zeros]
        scaled = term - np.minimum(term, (fraction * scaled >> 32).astype(np.uint32))
    dropped = np.maximum(_bit_length(scaled), 24) - 24
    magnitude = (scaled >> dropped << dropped).astype(np.float32) * np.float32(2.0**-SCALE_BITS)
    signed: Array = np.where(words >> 31, -magnitude, magnitude)
    return signed.reshape(bits.shape)


def _bit_length(words: Array) -> Array:
    lengths: Array = np.frexp(words.astype(np.float64))[1]
    return lengths.astype(np.uint32)
