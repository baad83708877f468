"""A backend with the required kernels and no others, as a third party might write it. NumPy does the arithmetic."""

import numpy as np

from tensorweft.engine import bfloat16
from tensorweft.engine.registry import KERNELS
from tensorweft.plugin import (
    BFLOAT16_BITS,
    REQUIRED_DTYPES,
    REQUIRED_KERNELS,
    Backend,
    as_dtype,
    register_backend,
    register_kernel,
)

OPTIONAL_DTYPES = "int8 int16 int64 uint8 uint16 uint64 float16 bfloat16 float64 complex64 complex128"
EVERY_DTYPE = REQUIRED_DTYPES | set(map(as_dtype, OPTIONAL_DTYPES.split()))
MOVES = {"Bitcast", "BroadcastTo", "Concatenate", "Reshape", "Scatter", "Slice", "Take", "Transpose", "Where"}


class Opaque:
    """Wraps an array, so that nothing but the backend can use it as one."""

    def __init__(self, elements):
        self._elements = np.asarray(elements)


class MinimalBackend(Backend):
    def __init__(self, name, dtypes):
        self.dtypes = dtypes
        super().__init__(name, "the required kernels")

    def upload(self, array):
        return Opaque(array)

    def download(self, data):
        return data._elements

    def describe(self, data):
        return data._elements.shape, as_dtype("bfloat16" if is_bfloat16(data) else data._elements.dtype)

    def shares_memory(self, a, b):
        return a is b or np.may_share_memory(a._elements, b._elements)

    def call(self, kernel, arguments):
        with np.errstate(all="ignore"):
            return kernel(**arguments)


def is_bfloat16(argument):
    return isinstance(argument, Opaque) and argument._elements.dtype == BFLOAT16_BITS


def opened(argument):
    if isinstance(argument, list):
        return list(map(opened, argument))
    return argument._elements if isinstance(argument, Opaque) else argument


def kernel(name):
    compute = KERNELS["cpu"].built_in(name)

    def move(**arguments):
        return Opaque(compute(**{key: opened(each) for key, each in arguments.items()}))

    def calculate(**arguments):
        """NumPy has no bfloat16, so that is computed as float32."""
        narrow = {key: bfloat16.widen(opened(each)) for key, each in arguments.items() if is_bfloat16(each)}
        rounds = arguments["dtype"] == "bfloat16" if "dtype" in arguments else bool(narrow)
        if rounds and "dtype" in arguments:
            arguments["dtype"] = as_dtype("float32")
        result = move(**arguments | narrow)
        return Opaque(bfloat16.narrow(opened(result))) if rounds and opened(result).dtype == np.float32 else result

    return move if name in MOVES else calculate


def register(name="minimal", dtypes=EVERY_DTYPE):
    KERNELS["cpu"].load_built_ins()
    register_backend(name, lambda: MinimalBackend(name, dtypes))
    for kernel_name in REQUIRED_KERNELS:
        register_kernel(kernel_name, name)(kernel(kernel_name))
