"""LU with partial pivoting, Cholesky and Householder QR, on arrays of shape (batch, rows, columns).

A matrix that fits in workgroup memory is one task of one dispatch. A larger one is blocked: a workgroup factors a
*panel* of a few columns, a triangular solve finishes the rows beside it, and a product updates the trailing matrix.

- `kernels.py`: the kernels
- `teams.py`, `team.wgsl`: the program in which a few invocations share a matrix or a panel
- `blocks.py`, `triangular_solve.wgsl`, `update.wgsl`, `matrix_fill.wgsl`: the steps of all blocked algorithms
- `lu.py`, `cholesky.py`, `qr.py`: the algorithms, each with the templates that start with its name
- `elimination.wgsl`, `householder.wgsl`: how a team eliminates, or reflects, one column
- `determinant.wgsl`, `reflector.wgsl`: formulas that several templates share
"""
