"""Linear algebra on stacks of matrices."""

from numpy.linalg import LinAlgError

from tensorweft.ops.factorization.basic import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from tensorweft.ops.factorization.least_squares import lstsq, matrix_rank, pinv
from tensorweft.ops.linalg.array_api import cross, diagonal, matrix_power, outer, trace
from tensorweft.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from tensorweft.ops.linalg.products import matmul, multi_dot, tensordot, vecdot
from tensorweft.ops.manipulation.reshaping import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
