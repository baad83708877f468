"""Counting values."""

from typing import Any, Literal, overload

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.late import tw
from tensorweft.engine.op import op
from tensorweft.engine.promotion import promote
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import DenseBincount, ScatterAdd
from tensorweft.ops._shared import check, overflow
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.creation.basic import arange, ones
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped

__all__ = ["bincount", "dense_bincount"]

WEIGHTS_REMEDY = 'Give the weights dtype="int64".'


def as_weights(weights: Tensor, x: Tensor) -> Tensor:
    """Check `weights`, and give them the dtype of ``x * weights``. Either may be sparse or ragged."""
    check.kind(weights.dtype, "biuf", "real", "weights")
    if weights.shape != x.shape:
        message = f"weights (shape {weights.shape}) must have the shape of x ({x.shape})."
        raise invalid(ValueError, f"{message} Reshape them, or pass None to count occurrences.")
    return weights.astype(promote([x.dtype, weights.dtype]), copy=False)


def as_bins(x: Tensor) -> Tensor:
    x = cast(x, dtypes.int32) if x.size == 0 or x.dtype.kind == "b" else x  # an empty list is float
    check.integer(x=x)
    return x


def bins_needed(x: Tensor) -> int:
    """One more than the largest element, which is read from the device."""
    if not x.size:
        return 0
    least = x.min()
    if (extreme := int(where(least < 0, least, x.max()))) < 0:
        raise invalid(ValueError, f"x must not be negative, but holds {extreme}. Subtract its minimum first.")
    return extreme + 1


@overload
def bincount(
    x: TensorLike, /, weights: TensorLike | None = None, minlength: int = 0, sparse: Literal[False] = False
) -> Tensor: ...
@overload
def bincount(x: Any, /, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Any: ...
@op
def bincount(x: Any, /, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Any:
    """How often each of 0 to ``max(x)`` occurs in the vector `x`, or in each row of a matrix.

    Counts are int32. With `weights` each occurrence counts for its weight, in the dtype of ``x * weights``.
    The size of the result is read from the device; `dense_bincount` takes it as an argument instead.
    With `sparse`, or for a `SparseTensor`, the result is a `SparseTensor`.

    >>> tw.bincount([0, 2, 2], minlength=4).tolist()
    [1, 0, 2, 0]
    """
    if sparse:  # the only op whose dense operands can give a sparse result, so it has to reach up to that package
        return tw.sparse._coo.counting.sparse_bincount(bincount, x, weights, minlength, sparse)
    backend = backend_of([x, weights])
    x = convert_to_tensor(x, "x", backend=backend)
    check.rank(x=x, at_least=1, at_most=2)
    x, least = as_bins(x), check.length(minlength, "minlength")
    if weights is not None:
        weights = as_weights(convert_to_tensor(weights, "weights", backend=backend), x)
    size = max(least, bins_needed(x))
    check.shape((*x.shape[:-1], size))
    return dense_bincount(x, weights, size)


@op
def dense_bincount(x: TensorLike, weights: TensorLike | None, size: int, binary_output: bool = False) -> Tensor:
    """How often each of 0 to ``size - 1`` occurs in the vector `x`, or in each row of a matrix. Others are skipped.

    With `weights`, of x's shape, each occurrence counts for its weight; None or an empty tensor means ones.
    With `binary_output` the result is 1 for every value that occurs. It has the dtype of `weights`, or int32.

    >>> tw.dense_bincount([0, 2, 2, 9], None, 3).tolist()
    [1, 0, 2]
    """
    backend = backend_of([x, weights])
    x = convert_to_tensor(x, "x", backend=backend)
    if x.size == 0:
        x = cast(x, dtypes.int32)  # an empty list is float
    check.integer(x=x)
    check.rank(x=x, at_most=2)
    size = check.length(size, "size")
    dtype = dtypes.int32
    if weights is not None:
        weights = convert_to_tensor(weights, "weights", backend=backend)
        dtype = weights.dtype
        if weights.size and weights.shape != x.shape:
            message = f"weights (shape {weights.shape}) must have the shape of x ({x.shape})."
            raise invalid(ValueError, f"{message} Reshape them, or pass None to count occurrences.")
    shape = x.shape or (1,)
    weights = reshaped(weights, shape) if weights is not None and weights.size and not binary_output else None
    bins, attrs = reshaped(x, shape), {"size": size, "binary_output": bool(binary_output)}
    if weights is None:
        return cast(ENGINE.run_kernel(DenseBincount, {"x": bins, "weights": None}, attrs), dtype)

    def counts_in(dtype: dtypes.DType) -> Tensor:
        return ENGINE.run_kernel(DenseBincount, {"x": bins, "weights": cast(weights, dtype)}, attrs)

    return overflow.checked_sum(counts_in, weights, shape[-1], dtype, WEIGHTS_REMEDY)


@register_decomposition(DenseBincount)
def _dense_bincount(x: Tensor, weights: Tensor | None, size: int, binary_output: bool) -> Tensor:
    rows = x.shape[0] if x.ndim == 2 else 1
    total = rows * size
    if total >= 2**31:
        message = f"{x.device} counts into fewer than 2**31 bins, but the result has {total}. Use a smaller size."
        raise invalid(MemoryError, message)
    bins = cast(x, dtypes.int32)
    if x.ndim == 2:
        bins = bins + arange(rows, device=x.device)[:, None] * size
    bins = reshaped(where((x >= 0) & (x < size), bins, total), (x.size,))
    if weights is None:
        weights = broadcast_to(ones((), dtypes.int32, device=x.device), x.shape)
    inputs = {"updates": reshaped(weights, (x.size,)), "indices": bins}
    counts = reshaped(ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": total}), (*x.shape[:-1], size))
    return cast(counts > 0, dtypes.int32) if binary_output else counts
