"""Kernels through which no gradient flows. With no rule at all, a tape would run their decompositions instead."""

from tensorweft import kernel_names as names
from tensorweft.engine.registry import register_gradient

_OF_INTEGERS = {names.BitwiseInvert, names.BitwiseOr, names.Gcd, names.NormalFromBits, names.RandomBits}
_POSITIONS = {names.ArgMax, names.ArgMin, names.SearchSorted}

for name in sorted({names.Assert} | names.PREDICATES | _OF_INTEGERS | _POSITIONS):
    register_gradient(name)(lambda dy, y, /, **_: {})
