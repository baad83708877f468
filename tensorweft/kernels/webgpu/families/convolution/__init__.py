"""Convolution, as a matmul."""
