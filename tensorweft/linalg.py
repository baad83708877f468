"""Linear algebra on stacks of matrices."""

from numpy.linalg import LinAlgError

from tensorweft.ops.factorization import (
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
from tensorweft.ops.least_squares import lstsq, matrix_rank, pinv
from tensorweft.ops.linalg import matmul, multi_dot, tensordot, vecdot
from tensorweft.ops.manipulation import matrix_transpose
from tensorweft.ops.norms import cond, matrix_norm, norm, vector_norm
from tensorweft.ops.stacks import cross, diagonal, matrix_power, outer, trace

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
