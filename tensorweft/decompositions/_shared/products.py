"""Products of many factors, in any order.

Floats keep their exponents in a separate tensor. Otherwise a partial product could overflow, and give NaN when it meets
a zero.
"""

from collections.abc import Callable
from typing import TypeAlias

from tensorweft.decompositions._shared.floats import each_part, split_exponent
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.elementwise import add, ldexp, multiply

Combine: TypeAlias = Callable[[Tensor, Tensor], Tensor]
Round: TypeAlias = Callable[[Tensor, Combine, int], Tensor]
"""``round(x, combine, number)`` is one round of a reduction or scan.

Each result combines at most two elements of `x`.
"""

_SAFE_ROUNDS = 6  # 64 factors from 1/2 to 2 stay within float32's range


def rounds_for(length: int) -> range:
    return range(max(length - 1, 0).bit_length())


def multiplied(x: Tensor, one_round: Round, length: int) -> Tensor:
    """Run the rounds that multiply `length` factors together."""
    if x.dtype.kind not in "fc" or length < 2:
        for number in rounds_for(length):
            x = one_round(x, multiply, number)
        return x
    x, exponent = split_exponent(x)
    for number in rounds_for(length):
        x, exponent = one_round(x, multiply, number), one_round(exponent, add, number)
        if (number + 1) % _SAFE_ROUNDS == 0:
            x, gained = split_exponent(x)
            exponent = exponent + gained
    return each_part(lambda values: ldexp(values, exponent), x)
