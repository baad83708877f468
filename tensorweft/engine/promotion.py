"""The dtype of a mixed operation: the least upper bound in JAX's lattice.

Python's `int`, `float` and `complex` are nodes of the lattice too. They stand for weakly typed scalars, and lie below
every dtype of their kind.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from tensorweft import kernel_names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType, as_dtype, int32, uint32

_ABOVE = {
    "bool": ("int",),
    "int": ("uint8", "int8"),
    "uint8": ("uint16", "int16"),
    "uint16": ("uint32", "int32"),
    "uint32": ("uint64", "int64"),
    "uint64": ("float",),
    "int8": ("int16",),
    "int16": ("int32",),
    "int32": ("int64",),
    "int64": ("float",),
    "float": ("float16", "bfloat16", "complex"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float32": ("float64", "complex64"),
    "float64": ("complex128",),
    "complex": ("complex64",),
    "complex64": ("complex128",),
    "complex128": (),
}
_WEAK: dict[str, type] = {"int": int, "float": float, "complex": complex}


@functools.cache
def _upper_bounds(node: str) -> frozenset[str]:
    return frozenset({node}).union(*map(_upper_bounds, _ABOVE[node]))


@functools.cache
def _join(a: str, b: str) -> str:
    common = _upper_bounds(a) & _upper_bounds(b)
    return next(node for node in common if _upper_bounds(node) == common)


def promote(types: Iterable[DType | type]) -> DType:
    """The dtype in which `types` are combined."""
    node = "bool"
    for each in types:
        node = _join(node, each.name if isinstance(each, DType) else each.__name__)
    return PYTHON_DEFAULTS[_WEAK[node]] if node in _WEAK else as_dtype(node)


def inexact(dtype: DType) -> DType:
    """The dtype of a result, such as a quotient, that integers cannot hold."""
    return dtype if dtype.kind in "fc" else PYTHON_DEFAULTS[float]


def numeric(dtype: DType) -> DType:
    """The dtype of a result, such as a remainder, that treats bools as numbers."""
    return int32 if dtype.kind == "b" else dtype


def accumulated(dtype: DType) -> DType:
    """The dtype of a sum or product: small integers grow to 32 bits."""
    if dtype.kind in "biu" and dtype.itemsize < 4:
        return uint32 if dtype.kind == "u" else int32
    return dtype


def identity_of(combiner: str, dtype: DType) -> float:
    """What SegmentReduce gives for an empty segment: the identity of the kernel Add, Maximum or Minimum."""
    if combiner == kernel_names.Add:
        return 0
    is_least = combiner == kernel_names.Minimum
    if dtype.kind in "iu":
        return int(getattr(np.iinfo(dtype._stored), "max" if is_least else "min"))
    if dtype.kind == "b":
        return is_least
    return math.inf if is_least else -math.inf


def real_dtype(dtype: DType) -> DType:
    """The dtype of a real part."""
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}[dtype] if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The dtype of a complex result."""
    return promote([inexact(dtype), dtypes.complex64])


def working_dtype(dtype: DType) -> DType:
    """The dtype for the steps of a computation: inexact, and at least 32 bits wide, so that it rounds only once."""
    return promote([inexact(dtype), dtypes.float32])


def elementwise_result(name: str, dtype: DType) -> DType:
    """The dtype that an elementwise kernel gives for a first operand of `dtype`."""
    if name not in kernel_names.RETYPING:
        return dtype
    if name in kernel_names.PREDICATES:
        return dtypes.bool_
    return real_dtype(dtype) if name in kernel_names.PROJECTIONS else complex_dtype(dtype)
