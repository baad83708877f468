"""Fourier transforms: `kernels.py`, and a template for each of their steps."""
