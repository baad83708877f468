from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import complex_dtype, real_dtype
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import broadcast_shapes

_FLAG = (), dtypes.int32

register_shape(names.Adjugate)(lambda x: x)
register_shape(names.Cholesky)(lambda x: (x, _FLAG))
register_shape(names.Det)(lambda x: (x.shape[:-2], x.dtype))
register_shape(names.SlogDet)(lambda x: ((x.shape[:-2], x.dtype), (x.shape[:-2], real_dtype(x.dtype))))
register_shape(names.Solve)(lambda a, b: (b, _FLAG))


@register_shape(names.QR)
def qr(x: Any, mode: str) -> Any:
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else min(rows, columns)
    r = (*batch, inner, columns), x.dtype
    return r if mode == "r" else (((*batch, rows, inner), x.dtype), r)


@register_shape(names.Eig)
def eig(x: Any, vectors: bool) -> Any:
    values = x.shape[:-1], complex_dtype(x.dtype)
    return (values, (x.shape, values[1])) if vectors else values


@register_shape(names.Eigh)
def eigh(x: Any, vectors: bool, upper: bool) -> Any:
    values = x.shape[:-1], real_dtype(x.dtype)
    return (values, x) if vectors else values


@register_shape(names.SVD)
def svd(x: Any, vectors: bool, full_matrices: bool, hermitian: bool) -> Any:
    *batch, rows, columns = x.shape
    count = min(rows, columns)
    values = (*batch, count), real_dtype(x.dtype)
    left, right = (rows, columns) if full_matrices else (count, count)
    return (((*batch, rows, left), x.dtype), values, ((*batch, right, columns), x.dtype)) if vectors else values


@register_shape(names.PseudoInverse)
def pseudo_inverse(x: Any, tolerance: Any, hermitian: bool) -> Any:
    return (*broadcast_shapes(x.shape[:-2], tolerance.shape), x.shape[-1], x.shape[-2]), x.dtype
