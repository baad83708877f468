"""Factorizations of matrices, and the solvers that use them."""
