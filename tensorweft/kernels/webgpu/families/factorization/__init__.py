"""LU, Cholesky and QR: `kernels.py`, and a template for each of their steps."""
