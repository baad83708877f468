"""Inspecting dtypes, casting, and viewing a tensor's bytes as another dtype."""

from typing import Any, Literal, NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType, DTypeLike, as_dtype
from tensorweft.engine.errors import invalid
from tensorweft.engine.geometry import retyped
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import promote, real_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Bitcast
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.host_operands import as_given
from tensorweft.ops._shared.memory_order import laid_out
from tensorweft.ops.creation import basic

__all__ = ["can_cast", "cast", "finfo", "iinfo", "isdtype", "result_type", "view"]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_FRACTION_AND_EXPONENT_BITS = {"float16": (10, 5), "bfloat16": (7, 8), "float32": (23, 8), "float64": (52, 11)}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    nmant: int
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(thing: Any) -> DType:
    return as_dtype(thing.dtype if isinstance(thing, Tensor | np.ndarray | np.generic) else thing)


@op
def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a float dtype, or of the parts of a complex one.

    >>> tw.finfo("float16").max, tw.finfo(tw.bfloat16).eps
    (65504.0, 0.0078125)
    """
    dtype = real_dtype(_dtype_of(type))
    if dtype.kind != "f":
        raise invalid(ValueError, f"the dtype must be float or complex, but got {dtype}. Use iinfo for integers.")
    fraction, exponent = _FRACTION_AND_EXPONENT_BITS[dtype.name]
    eps, bias = 2.0**-fraction, 2 ** (exponent - 1) - 1
    largest, tiny = (2 - eps) * 2.0**bias, 2.0 ** (1 - bias)
    return FloatInfo(8 * dtype.itemsize, eps, largest, -largest, tiny, tiny * eps, tiny, fraction, dtype)


@op
def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype.

    >>> tw.iinfo("int8").min
    -128
    """
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise invalid(ValueError, f"the dtype must be an integer one, but got {dtype}. Use finfo for floats.")
    limits = np.iinfo(dtype._stored)
    return IntegerInfo(limits.bits, limits.max, limits.min, dtype)


@op
def result_type(*arrays_and_dtypes: DTypeLike | TensorLike) -> DType:
    """The dtype in which tensors, dtypes and Python numbers are combined.

    >>> tw.result_type("int8", tw.uint8), tw.result_type(tw.float16, 1.5)
    (int16, float16)
    """
    if not arrays_and_dtypes:
        raise invalid(ValueError, "there must be something to combine, but got no arguments. Pass a tensor or a dtype.")
    return promote(type(x) if type(x) in PYTHON_DEFAULTS else _dtype_of(x) for x in map(as_given, arrays_and_dtypes))


@op
def can_cast(
    from_: DTypeLike | Tensor, to: DTypeLike, /, casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "safe"
) -> bool:
    """Whether NumPy's rule allows the conversion; by default, whether it keeps every value.

    >>> tw.can_cast("int16", "float32"), tw.can_cast("int32", "float32")
    (True, False)
    """
    check.one_of(casting, ("no", "equiv", "safe", "same_kind", "unsafe"), "casting")
    source = _dtype_of(from_)
    target = as_dtype(to, source)
    if source is target or casting in ("no", "equiv"):
        return source is target
    # NumPy has no bfloat16. As a source it casts like float32. As a target it takes what float16 takes, except float16.
    if target is dtypes.bfloat16:
        return bool(np.can_cast(np.float32 if source.kind == "f" else source._stored, np.float16, casting))
    return bool(np.can_cast(np.float32 if source is dtypes.bfloat16 else source._stored, target._stored, casting))


@op
def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a dtype is this one, or of this kind, or any of several.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating" and
    "numeric".

    >>> tw.isdtype(tw.bfloat16, "real floating"), tw.isdtype(tw.bool, ("integral", tw.float32))
    (True, False)
    """
    dtype, kinds = as_dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    for name in (each for each in kinds if isinstance(each, str)):
        check.one_of(name, _KINDS, "kind")
    return any(dtype.kind in _KINDS[each] if isinstance(each, str) else dtype is as_dtype(each) for each in kinds)


@view_op
def cast(x: TensorLike, /, dtype: DTypeLike) -> Tensor:
    """TensorStream's name for `astype`.

    >>> tw.cast([1.9, -1.9], "int32").tolist()
    [1, -1]
    """
    return basic.astype(x, dtype)


@view_op
def astype(x: Tensor, dtype: DTypeLike, order: str, casting: str, *, copy: bool) -> Tensor:
    """``x.astype``, with all the arguments of ndarray's method."""
    check.layout(order)
    if casting != "unsafe":
        check_cast(x.dtype, as_dtype(dtype, x.dtype), casting)
    result = basic.astype(x, dtype, copy=copy)
    if order == "K" or not x.shape:
        return result
    return basic.asarray(x, order=order) if result is x else laid_out(result, order, x)


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if not can_cast(source, target, casting):
        message = f"casting={casting!r} does not allow {source} to become {target}."
        raise invalid(TypeError, f"{message} Choose another dtype, or pass casting='unsafe'.")


@view_op
def view(x: TensorLike, /, dtype: DTypeLike | None = None) -> Tensor:
    """A view of the same bytes as another dtype. If that has another size, the last axis changes its length.

    For that the last axis must be contiguous. If it is not, the result is a read-only copy.

    >>> tw.view(tw.ones(1), "uint8").tolist()
    [0, 0, 128, 63]
    """
    x = convert_to_tensor(x, "x")
    given = x._value.dtype
    wanted = given if dtype is None else as_dtype(dtype, given)
    if wanted is given:
        return views.whole_view(x)
    if wanted.itemsize == given.itemsize:
        return views.view_by(Bitcast, x, {"dtype": wanted}, views.geometry_of(x))
    if x.ndim == 0 or x.shape[-1] * given.itemsize % wanted.itemsize:
        message = f"the last axis of x ({x.dtype} of shape {x.shape}) must hold a whole number of {wanted} elements."
        raise invalid(ValueError, f"{message} Reshape x, or convert its values with astype.")
    if found := retyped(views.geometry_of(x), wanted.itemsize):
        return views.view_by(Bitcast, x, {"dtype": wanted}, found)
    return views.read_only_view(ENGINE.run_kernel(Bitcast, {"x": x}, {"dtype": wanted}))
