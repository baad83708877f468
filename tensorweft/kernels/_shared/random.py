"""The normal distribution's quantiles in fixed point, which every backend evaluates to the same bits.

Of 32 random bits the top one is the sign, and the rest are a tail probability p = (n + 0.5) / 2**32. Written as
m = 2n + 1, the leading zeros of m choose a row of the table, and the bits after its leading one are a fraction t in
[0, 1). The row holds a polynomial in t with alternating signs, so that every step of Horner's rule is positive:

    |z| * 2**SCALE_BITS = c[0] - t * (c[1] - t * (c[2] - ...))

Each product keeps its upper 32 bits. Float arithmetic would not do: GPUs differ in log, sqrt and fused multiply-add.
"""

import functools
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

SCALE_BITS = 28
TERMS = 7


@functools.cache
def quantile_table() -> NDArray[np.uint32]:
    """Shape (32, TERMS)."""
    nodes = (1 - np.cos(np.linspace(0, np.pi, TERMS))) / 2  # Chebyshev's, with both ends
    quantiles = [[-NormalDist().inv_cdf((1 + t) / 2 ** (zeros + 2)) for zeros in range(32)] for t in nodes]
    coefficients = np.linalg.solve(np.vander(-nodes, increasing=True), quantiles).T
    # Rounded coarsely, so that no platform's last digits reach the table.
    return np.round(coefficients * 2.0 ** (SCALE_BITS - 4)).astype(np.uint32) << np.uint32(4)
