"""Powers of matrices, and the functions that `linalg` defines more strictly than the top level does."""

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import MatMul
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor
from tensorweft.ops.creation import diagonals
from tensorweft.ops.factorization.basic import check_matrices, identity_beside, inv
from tensorweft.ops.linalg import products
from tensorweft.ops.manipulation.reshaping import broadcast_to


@view_op
def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Each matrix multiplied by itself `n` times, by repeated squaring. A negative `n` inverts it first.

    >>> tw.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
    [[89, 55], [55, 34]]
    """
    x = convert_to_tensor(x, "x")
    check_matrices(x, square=True)
    n = check.whole_number(n, "n")
    if n == 0:
        return broadcast_to(identity_beside(x, x.shape[-1]), x.shape)._snapshot()
    if n == 1:
        return x[...]  # as in NumPy
    dtype = inexact(x.dtype) if n < 0 else x.dtype
    base = cast(x, working_dtype(dtype) if dtype.kind == "f" else dtype)
    result = base = inv(base) if n < 0 else base
    for bit in f"{abs(n):b}"[1:]:
        result = ENGINE.run_kernel(MatMul, {"a": result, "b": result}, {"dtype": base.dtype})
        if bit == "1":
            result = ENGINE.run_kernel(MatMul, {"a": result, "b": base}, {"dtype": base.dtype})
    return cast(result, dtype)


@op
def cross(a: TensorLike, b: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors along `axis`, which have length 3.

    >>> tw.linalg.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    if any(x.shape[check.axis(axis, x.ndim)] != 3 for x in (a, b)):
        message = f"a (shape {a.shape}) and b (shape {b.shape}) must have length 3 on axis {axis}."
        raise invalid(ValueError, f"{message} Choose another axis, or use tw.cross for length 2.")
    return products.cross(a, b, axis=axis)


@op
def outer(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The matrix of the products of each element of the vector `a` with each of the vector `b`.

    >>> tw.linalg.outer([1, 2], [10, 1]).tolist()
    [[10, 1], [20, 2]]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    check.rank(a=a, b=b, at_least=1, at_most=1)
    return products.outer(a, b)


@view_op
def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix in the last two axes. A positive `offset` is above the main one.

    >>> tw.linalg.diagonal([[1, 2], [3, 4]]).tolist()
    [1, 4]
    """
    return diagonals.diagonal(x, offset, -2, -1)


@op
def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of the diagonal of each matrix in the last two axes.

    >>> tw.linalg.trace([[1, 2], [3, 4]]).item()
    5
    """
    return diagonals.trace(x, offset, -2, -1, dtype)
