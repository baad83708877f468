"""Cumulative sums and products: `kernels.py` with `scan.wgsl`."""
