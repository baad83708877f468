"""LU, Cholesky and QR."""
