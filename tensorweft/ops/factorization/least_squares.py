"""`pinv`, `matrix_rank` and `lstsq`, which treat small singular values as zero. They run on the CPU."""

from typing import NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, real_dtype, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import PseudoInverse
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.creation.diagonals import tril
from tensorweft.ops.elementwise import maximum, where
from tensorweft.ops.factorization.basic import adjoint, matrices, svd
from tensorweft.ops.linalg.norms import squared_magnitude, vector_norm
from tensorweft.ops.manipulation.reshaping import reshaped

_EPSILON = 2.0**-52
_NOISE = 2.0**-21  # a few roundings to float32


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@op
def pinv(
    x: TensorLike, /, rcond: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = None
) -> Tensor:
    """The Moore-Penrose pseudo-inverse of each matrix. It runs on the CPU.

    Singular values up to `rtol` (or `rcond`) times the largest count as zero. The default is NumPy's, 1e-15. In
    32 bits it also drops those that rounding the elements can explain, whatever the units of the columns.

    >>> tw.linalg.pinv(tw.array([[2, 0, 0], [0, 0, 0]], device="cpu")).tolist()
    [[0.5, 0.0], [0.0, 0.0], [0.0, 0.0]]
    """
    _refuse_both("rcond", rcond, rtol)
    x, dtype = matrices(x, square=hermitian)
    given = rtol if rcond is None else rcond
    if given is None:
        given = _above_noise(tril(x) + adjoint(tril(x, -1)) if hermitian else x, 1e-15)
    return cast(_pseudo_inverse(x, _tolerance(x, given), hermitian), dtype)


@op
def matrix_rank(
    x: TensorLike, /, tol: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = None
) -> Tensor:
    """How many singular values of each matrix exceed `tol`, or else `rtol` times the largest. It runs on the CPU.

    The default `rtol` is the longer side times the machine epsilon.

    >>> tw.linalg.matrix_rank(tw.array([[1, 2], [2, 4]], device="cpu")).item()
    1
    """
    _refuse_both("tol", tol, rtol)
    x = convert_to_tensor(x, "x")
    if x.ndim < 2:
        return cast((x != 0).any(), dtypes.int32)
    x, _ = matrices(x)
    values = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        return _rank(values, _tolerance(x, rtol))
    return (values > _tolerance(x, tol)[..., None]).sum(-1)


@op
def lstsq(a: TensorLike, b: TensorLike, /, rcond: float | None = None) -> LstsqResult:
    """The shortest x that minimises ``norm(a @ x - b)``, the squared residuals, and a's rank and singular values.

    The residuals are empty unless `a` has more rows than columns, and full rank, which jit and vmap assume. `rcond` is
    as in `pinv`, but its default is float64's epsilon times the longer side, and a negative one means that epsilon.
    It runs on the CPU.

    >>> tw.linalg.lstsq(tw.array([[1], [1]], device="cpu"), [1, 3]).solution.tolist()
    [2.0]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        message = f"a (shape {a.shape}) must be a matrix, and b (shape {b.shape}) a vector or matrix with as many rows."
        raise invalid(np.linalg.LinAlgError, f"{message} Transpose one, or use pinv for stacks.")
    dtype = inexact(a.dtype)
    a, b = cast(a, working_dtype(dtype)), cast(b, working_dtype(dtype))
    values = svd(a, compute_uv=False)
    if rcond is None:
        tolerance = _tolerance(a, _above_noise(a, max(a.shape) * _EPSILON, values))
    else:
        tolerance = _tolerance(a, rcond)
        tolerance = where(tolerance < 0, _above_noise(a, _EPSILON, values), tolerance)
    inverse = _pseudo_inverse(a, tolerance, False)
    solution = inverse @ b
    solution = solution + inverse @ (b - a @ solution)  # else the residual grows with a's condition number
    rank, (rows, columns) = _rank(values, tolerance), a.shape
    if rows > columns and (not rank._readable() or rank.item() == columns):
        residuals = reshaped(squared_magnitude(a @ solution - b).sum(0), b.shape[1:] or (1,))
    else:
        residuals = zeros(0, values.dtype, device=a.device)
    real = real_dtype(dtype)
    return LstsqResult(cast(solution, dtype), cast(residuals, real), rank, cast(values, real))


def _pseudo_inverse(x: Tensor, tolerance: Tensor, hermitian: bool) -> Tensor:
    return ENGINE.run_kernel(PseudoInverse, {"x": x, "tolerance": tolerance}, {"hermitian": bool(hermitian)})


def _rank(values: Tensor, tolerance: Tensor) -> Tensor:
    return (values > values[..., :1] * tolerance[..., None]).sum(-1)


def _above_noise(x: Tensor, least: float, values: Tensor | None = None) -> Tensor | float:
    """The default tolerance: `least`, or more if rounding to float32 has made dependent columns look independent.

    The kernels work in float64. A tolerance of float32's epsilon would also drop a column that is small only because of
    its units, such as the intercept beside a column of years. So the rank is judged after scaling all columns to the
    same size.
    """
    if real_dtype(x.dtype) is dtypes.float64 or not x.size:
        return least
    x = detached(x)
    values = svd(x, compute_uv=False) if values is None else detached(values)
    if values._readable() and ((known := values.numpy())[..., -1] / _NOISE > known.sum(-1)).all():
        return least
    rows, columns = x.shape[-2:]
    for axis in [-2] * (rows >= columns) + [-1] * (rows <= columns):
        largest = abs(x).max(axis, keepdims=True)
        x = x / where(largest > 0, largest, 1)
    noise = where(_are_noise(values) & _are_noise(svd(x, compute_uv=False)), values, 0).max(-1)
    return maximum(2 * noise / where(noise > 0, values[..., 0], 1), least)


def _are_noise(values: Tensor) -> Tensor:
    """Which singular values could be rounding error.

    Rounding moves each by at most epsilon times the Frobenius norm.
    """
    return values <= _NOISE * vector_norm(values, axis=-1, keepdims=True)


def _tolerance(x: Tensor, given: TensorLike | None) -> Tensor:
    """The tolerance as a tensor: one for all the matrices of `x`, or one for each."""
    if given is None:
        given = max(x.shape[-2:]) * float(np.finfo(x.dtype._stored).eps)
    tolerance = convert_to_tensor(given, "the tolerance", dtype=real_dtype(x.dtype), backend=x._value.backend)
    check.broadcastable({"the tolerance": tolerance[..., None, None], "x": x})
    return tolerance


def _refuse_both(name: str, given: object, rtol: object) -> None:
    if given is not None and rtol is not None:
        raise invalid(ValueError, f"{name} and rtol set the same limit, but both were given. Pass only one.")
