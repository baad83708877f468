"""Logic, on truth values and on bits."""

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.op import op
from tensorweft.engine.promotion import numeric
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops.elementwise.operands import binary, unary


def _bits(dtype: DType) -> DType:
    check.kind(dtype, "biu", "integers or bools with a common integer dtype", "operands")
    return dtype


def _shiftable(dtype: DType) -> DType:
    return numeric(_bits(dtype))


def _truth(dtype: DType) -> DType:
    return dtypes.bool_


@op
def logical_and(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether both are nonzero.

    >>> tw.logical_and([0, 2, 2], [1, 0, 3]).tolist()
    [False, False, True]
    """
    return binary(names.BitwiseAnd, a, b, out, _truth)


@op
def logical_or(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether either is nonzero.

    >>> tw.logical_or([0, 2, 0], [0, 0, 3]).tolist()
    [False, True, True]
    """
    return binary(names.BitwiseOr, a, b, out, _truth)


@op
def logical_xor(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether exactly one is nonzero.

    >>> tw.logical_xor([0, 2, 2], [0, 0, 3]).tolist()
    [False, True, False]
    """
    return binary(names.BitwiseXor, a, b, out, _truth)


@op
def logical_not(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether `x` is zero.

    >>> tw.logical_not([0, 2]).tolist()
    [True, False]
    """
    return unary(names.BitwiseInvert, x, out, _truth)


@op
def bitwise_and(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a & b``.

    >>> tw.bitwise_and([12, 10], 6).tolist()
    [4, 2]
    """
    return binary(names.BitwiseAnd, a, b, out, _bits)


@op
def bitwise_or(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a | b``.

    >>> tw.bitwise_or([12, 1], 6).tolist()
    [14, 7]
    """
    return binary(names.BitwiseOr, a, b, out, _bits)


@op
def bitwise_xor(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a ^ b``.

    >>> tw.bitwise_xor([12, 10], 6).tolist()
    [10, 12]
    """
    return binary(names.BitwiseXor, a, b, out, _bits)


@op
def bitwise_invert(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``~x``.

    >>> tw.bitwise_invert([0, 5]).tolist()
    [-1, -6]
    """
    return unary(names.BitwiseInvert, x, out, _bits)


@op
def left_shift(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a << b``. Shifting by the dtype's width or more gives 0.

    >>> tw.left_shift(1, [3, 32]).tolist()
    [8, 0]
    """
    return binary(names.LeftShift, a, b, out, _shiftable)


@op
def right_shift(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a >> b``, keeping the sign.

    >>> tw.right_shift([16, -16], [2, 40]).tolist()
    [4, -1]
    """
    return binary(names.RightShift, a, b, out, _shiftable)


bitwise_left_shift = left_shift
bitwise_not = bitwise_invert
invert = bitwise_invert
bitwise_right_shift = right_shift
