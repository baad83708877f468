"""LAPACK, through NumPy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorweft import kernel_names as names
from tensorweft.engine.errors import invalid
from tensorweft.engine.registry import register_kernel
from tensorweft.kernels.cpu._shared import Array

register_kernel(names.Det, "cpu")(lambda x: np.linalg.det(x))
register_kernel(names.SlogDet, "cpu")(lambda x: tuple(np.linalg.slogdet(x)))


@contextlib.contextmanager
def _iterating(x: Array) -> Iterator[None]:
    try:
        yield
    except LinAlgError:
        message = f"the iteration did not converge for x (shape {x.shape}). Check that its elements are finite."
        raise invalid(LinAlgError, message) from None


@register_kernel(names.Cholesky, "cpu")
def cholesky(x: Array) -> tuple[Array, Array]:
    try:
        return np.linalg.cholesky(x), np.zeros((), np.int32)
    except LinAlgError:  # callers that do not raise still need the factors of the other matrices
        lower = np.full_like(x, np.nan)
        for at in np.ndindex(x.shape[:-2]):
            with contextlib.suppress(LinAlgError):
                lower[at] = np.linalg.cholesky(x[at])
        return lower, np.ones((), np.int32)


@register_kernel(names.Solve, "cpu")
def solve(a: Array, b: Array) -> tuple[Array, Array]:
    try:
        return np.linalg.solve(a, b), np.zeros((), np.int32)
    except LinAlgError:  # callers that do not raise still need the solutions of the other systems
        singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
        solutions = np.linalg.solve(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a), b)
        return np.where(singular, np.nan, solutions), np.ones((), np.int32)


@register_kernel(names.Adjugate, "cpu")
def adjugate(x: Array) -> Array:
    wide = x.astype(np.promote_types(x.dtype, np.float64))
    result: Array = np.linalg.det(wide)[..., None, None] * solve(wide, np.eye(x.shape[-1]))[0]
    singular = ~np.isfinite(result).all((-2, -1)) & np.isfinite(x).all((-2, -1))
    if singular.any():
        u, values, vh = np.linalg.svd(wide[singular])
        others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[:, None]).prod(-1)
        result[singular] = np.linalg.det(u @ vh)[:, None, None] * ((u * others[:, None]) @ vh).conj().mT
    return result.astype(x.dtype)


@register_kernel(names.QR, "cpu")
def qr(x: Array, mode: Any) -> Any:
    return np.linalg.qr(x, mode)


@register_kernel(names.Eig, "cpu")
def eig(x: Array, vectors: bool) -> Any:
    dtype = np.promote_types(x.dtype, np.complex64)
    with _iterating(x):
        return tuple(part.astype(dtype) for part in np.linalg.eig(x)) if vectors else np.linalg.eigvals(x).astype(dtype)


@register_kernel(names.Eigh, "cpu")
def eigh(x: Array, vectors: bool, upper: bool) -> Any:
    with _iterating(x):
        return (
            tuple(np.linalg.eigh(x, "U" if upper else "L")) if vectors else np.linalg.eigvalsh(x, "U" if upper else "L")
        )


@register_kernel(names.SVD, "cpu")
def svd(x: Array, vectors: Any, full_matrices: bool, hermitian: bool) -> Any:
    with _iterating(x):
        return np.linalg.svd(x, full_matrices, vectors, hermitian)


@register_kernel(names.PseudoInverse, "cpu")
def pseudo_inverse(x: Array, tolerance: Array, hermitian: bool) -> Array:
    x = np.broadcast_to(x, np.broadcast_shapes(x.shape, (*tolerance.shape, 1, 1)))
    with _iterating(x):
        return np.linalg.pinv(x, tolerance, hermitian)
