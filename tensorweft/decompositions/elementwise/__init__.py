"""Elementwise kernels: those with exact results, then the functions of real and of complex numbers."""

from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import rounded_once
from tensorweft.decompositions.elementwise import complex_functions, exact, real_functions
from tensorweft.engine.registry import Kernel, register_decomposition


def _real_or_complex(name: str) -> Kernel:
    return lambda x: (complex_functions if x.dtype.kind == "c" else real_functions).FORMULAS[name](x)


for name, formula in exact.FORMULAS.items():
    register_decomposition(name)(formula)
for name, formula in real_functions.FORMULAS.items():
    is_unary = names.SIGNATURES[name][0] == ("x",)
    register_decomposition(name)(rounded_once(_real_or_complex(name) if is_unary else formula))
