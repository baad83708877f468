"""Traced integers as affine expressions: a sum of multiples of unknowns, plus a constant.

That shows that the bounds of ``x[i * n : (i + 1) * n]`` differ by `n`, although `i` is unknown when tracing.
"""

from collections.abc import Callable

from tensorweft.engine.backends.value import LinearForm
from tensorweft.kernel_names import Add, Multiply, Negative, Subtract


def combine_forms(kernel: str, operands: Callable[[], list[LinearForm]]) -> LinearForm | None:
    """The affine form of a kernel's result, from those of its operands, or None if the result is not affine."""
    if kernel not in (Add, Multiply, Negative, Subtract):
        return None
    a, b = [({}, 0), *operands()][-2:]
    if kernel != Multiply:
        return _sum(a, b, 1 if kernel == Add else -1)
    factor, other = (b, a) if a[0] else (a, b)
    return None if factor[0] else _sum(({}, 0), other, factor[1])


def _sum(a: LinearForm, b: LinearForm, factor: int) -> LinearForm:
    """``a + factor * b``"""
    terms = {atom: a[0].get(atom, 0) + factor * b[0].get(atom, 0) for atom in (*a[0], *b[0])}
    return {atom: times for atom, times in terms.items() if times}, a[1] + factor * b[1]
