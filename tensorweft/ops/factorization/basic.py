"""Factorising stacks of matrices, and solving with the factors."""

import math
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, real_dtype, working_dtype
from tensorweft.engine.shapes import broadcast_shapes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.kernel_names import QR, SVD, Cholesky, Det, Eig, Eigh, SlogDet, Solve
from tensorweft.ops import assertions
from tensorweft.ops._shared.callbacks import call_back
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor
from tensorweft.ops.creation.basic import array, eye
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.manipulation.reshaping import broadcast_to, moveaxis, reshaped

_MOST_UPLOADED = 128  # an identity of this size is quicker to upload than to compute, which takes several kernels


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def identity_beside(x: Tensor, size: int) -> Tensor:
    return eye(size, dtype=x.dtype, device=x.device)


def check_matrices(x: Tensor, name: str = "x", *, square: bool = False) -> None:
    if x.ndim < 2:
        raise invalid(LinAlgError, f"{name} must have 2 or more axes, but has shape {x.shape}. Reshape it to a matrix.")
    if square and x.shape[-1] != x.shape[-2]:
        message = f"the last two axes of {name} must have one length, but it has shape {x.shape}."
        raise invalid(LinAlgError, f"{message} Pass square matrices.")


def matrices(x: TensorLike, *, square: bool = False) -> tuple[Tensor, DType]:
    """`x` in the dtype that kernels compute in, and the dtype of results."""
    x = convert_to_tensor(x, "x")
    check_matrices(x, square=square)
    return cast(x, working_dtype(x.dtype)), inexact(x.dtype)


def factors(name: str, x: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
    """Run the kernel `name`, and return its results as a tuple even if there is only one."""
    result: Any = ENGINE.run_kernel(name, {"x": x}, attrs)
    return result if type(result) is tuple else (result,)


def solved(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Solve ``a @ x = b`` for matrices of one dtype.

    It returns `x` and a flag for a singular `a`, and waits for neither.
    """
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(a.shape[:-2]) == 1 < math.prod(batch):  # factorise once, with all the right-hand sides in a row
        rows, columns = b.shape[-2:]
        sides = reshaped(moveaxis(b, -2, 0), (rows, math.prod(batch) * columns))
        x, singular = solved(reshaped(a, (rows, rows)), sides)
        return moveaxis(reshaped(x, (rows, *batch, columns)), 0, -2), singular
    a, b = (x if x.shape[:-2] == batch else broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    results: Any = ENGINE.run_kernel(Solve, {"a": a, "b": b}, {})
    return results[0], results[1]


def inverted(x: Tensor) -> tuple[Tensor, Tensor]:
    size = x.shape[-1]
    if size > _MOST_UPLOADED:
        return solved(x, identity_beside(x, size))
    return solved(x, array(np.eye(size), x.dtype, device=x.device))


def _refuse(op_name: str, flag: Tensor, message: str) -> None:
    """Raise a LinAlgError if `flag` is set.

    Eager code waits for it, so that callers can catch the error; a trace does not.
    """
    if TRACE.get():
        return assertions.forbid(flag, LinAlgError, message)

    def fail() -> None:
        raise invalid(LinAlgError, message)

    call_back(op_name, fail, when=flag)


def _refuse_singular(op_name: str, flag: Tensor, name: str, x: Tensor) -> None:
    message = f"{name} (shape {x.shape}) must be invertible, but holds a singular matrix. Use lstsq or pinv."
    _refuse(op_name, flag, message)


@op
def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with ``L @ conj(L).mT == x``, from the lower triangle of `x`; or the upper counterparts.

    Outside jit it waits for the device, to raise LinAlgError if a matrix is not positive definite.

    >>> tw.linalg.cholesky([[4, 2], [2, 10]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    x, dtype = matrices(x, square=True)
    lower, failed = factors(Cholesky, x.mT if upper else x)
    message = f"x (shape {x.shape}) holds a matrix that is not positive definite."
    _refuse("cholesky", failed, f"{message} Add a small multiple of the identity, or use eigh.")
    return cast(lower.mT if upper else lower, dtype)


@op
def solve(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The x with ``a @ x == b``. `b` is a vector if it has one axis, and else a stack of matrices.

    Outside jit it waits for the device, to raise LinAlgError if a matrix is singular.

    >>> tw.linalg.solve([[2, 1], [0, 4]], [4, 8]).tolist()
    [1.0, 2.0]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    check_matrices(a, "a", square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        message = f"b (shape {b.shape}) must have as many rows as a (shape {a.shape})."
        raise invalid(ValueError, f"{message} For a stack of vectors pass b[..., None].")
    try:
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        message = f"the leading axes of a (shape {a.shape}) and b (shape {b.shape}) must match or be 1."
        raise invalid(ValueError, f"{message} Reshape one, or add an axis with x[:, None].") from None
    wide = working_dtype(a.dtype)
    x, singular = solved(cast(a, wide), cast(b if b.ndim > 1 else reshaped(b, (b.size, 1)), wide))
    _refuse_singular("solve", singular, "a", a)
    return cast(x if b.ndim > 1 else reshaped(x, x.shape[:-1]), inexact(a.dtype))


@op
def inv(x: TensorLike, /) -> Tensor:
    """The inverse of each matrix. Outside jit it waits for the device, to raise LinAlgError if one is singular.

    >>> tw.linalg.inv([[2, 1], [1, 1]]).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    x, dtype = matrices(x, square=True)
    inverse, singular = inverted(x)
    _refuse_singular("inv", singular, "x", x)
    return cast(inverse, dtype)


@op
def det(x: TensorLike, /) -> Tensor:
    """The determinant of each matrix.

    >>> tw.linalg.det([[1, 3], [2, 4]]).item()
    -2.0
    """
    x, dtype = matrices(x, square=True)
    return cast(ENGINE.run_kernel(Det, {"x": x}, {}), dtype)


@op
def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The sign of each matrix's determinant, and the logarithm of its magnitude: 0 and -inf if it is singular.

    >>> [part.item() for part in tw.slogdet([[0, 1], [1, 0]])]
    [-1.0, 0.0]
    """
    x, dtype = matrices(x, square=True)
    sign, logarithm = factors(SlogDet, x)
    return SlogdetResult(cast(sign, dtype), cast(logarithm, real_dtype(dtype)))


@overload
def qr(x: TensorLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: TensorLike, /, mode: Literal["r"]) -> Tensor: ...
@op
def qr(x: TensorLike, /, mode: str = "reduced") -> QRResult | Tensor:
    """Q with orthonormal columns and an upper triangular R, with ``Q @ R == x``.

    Q is square with mode "complete", and left out with mode "r".

    >>> tw.linalg.qr([[3], [4]]).R.tolist()
    [[-5.0]]
    """
    if mode not in ("reduced", "complete", "r"):
        raise invalid(ValueError, f"{brief(mode)} is no mode. Use 'reduced', 'complete' or 'r'.")
    x, dtype = matrices(x)
    parts = [cast(part, dtype) for part in factors(QR, x, mode=mode)]
    return parts[0] if mode == "r" else QRResult(*parts)


@op
def eig(x: TensorLike, /) -> EigResult:
    """The eigenvalues of each matrix, and unit eigenvectors as columns. Both are complex. It runs on the CPU.

    >>> tw.linalg.eig(tw.array([[2, 1], [0, 3]], device="cpu")).eigenvalues.tolist()
    [(2+0j), (3+0j)]
    """
    return EigResult(*factors(Eig, matrices(x, square=True)[0], vectors=True))


@op
def eigvals(x: TensorLike, /) -> Tensor:
    """The eigenvalues of each matrix, as complex numbers in no set order. It runs on the CPU.

    >>> tw.linalg.eigvals(tw.array([[2, 1], [0, 3]], device="cpu")).tolist()
    [(2+0j), (3+0j)]
    """
    return factors(Eig, matrices(x, square=True)[0], vectors=False)[0]


@op
def eigh(x: TensorLike, /, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of each Hermitian matrix, and orthonormal eigenvectors as columns.

    It reads the lower triangle, or with ``UPLO="U"`` the upper, and runs on the CPU.

    >>> tw.linalg.eigh(tw.array([[2, 1], [1, 2]], device="cpu")).eigenvalues.tolist()
    [1.0, 3.0]
    """
    x, dtype = matrices(x, square=True)
    values, vectors = factors(Eigh, x, vectors=True, upper=_is_upper(UPLO))
    return EighResult(cast(values, real_dtype(dtype)), cast(vectors, dtype))


@op
def eigvalsh(x: TensorLike, /, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of each Hermitian matrix, from the triangle that `UPLO` names. It runs on the CPU.

    >>> tw.linalg.eigvalsh(tw.array([[2, 1], [1, 2]], device="cpu")).tolist()
    [1.0, 3.0]
    """
    x, dtype = matrices(x, square=True)
    return cast(factors(Eigh, x, vectors=False, upper=_is_upper(UPLO))[0], real_dtype(dtype))


def _is_upper(triangle: str) -> bool:
    if triangle not in ("L", "U", "l", "u"):
        raise invalid(ValueError, f"UPLO must name a triangle, but got {brief(triangle)}. Use 'L' or 'U'.")
    return triangle in "Uu"


@overload
def svd(
    x: TensorLike, /, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False
) -> SVDResult: ...
@overload
def svd(
    x: TensorLike, /, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> Tensor: ...
@op
def svd(
    x: TensorLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Tensor:
    """U and Vh with orthonormal columns and rows, and descending S, with ``U @ diag(S) @ Vh == x``.

    U and Vh are square if `full_matrices`, and left out unless `compute_uv`. It runs on the CPU.

    >>> tw.linalg.svd(tw.array([[0, 2], [3, 0]], device="cpu")).S.tolist()
    [3.0, 2.0]
    """
    x, dtype = matrices(x, square=hermitian)
    parts = factors(SVD, x, vectors=bool(compute_uv), full_matrices=bool(full_matrices), hermitian=bool(hermitian))
    if not compute_uv:
        return cast(parts[0], real_dtype(dtype))
    return SVDResult(cast(parts[0], dtype), cast(parts[1], real_dtype(dtype)), cast(parts[2], dtype))


@op
def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values of each matrix, in descending order. It runs on the CPU.

    >>> tw.linalg.svdvals(tw.array([[0, 2], [3, 0]], device="cpu")).tolist()
    [3.0, 2.0]
    """
    return svd(x, compute_uv=False)
