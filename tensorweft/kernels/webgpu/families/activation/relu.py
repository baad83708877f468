"""Relu's expression is in the table of the elementwise kernels, where fusion finds it."""

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Relu
from tensorweft.kernels.webgpu.families.elementwise import PROGRAMS, unary_kernel

register_kernel(Relu, "webgpu")(unary_kernel(Relu, PROGRAMS[Relu]))
