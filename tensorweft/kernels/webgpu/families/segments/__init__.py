"""Segment reductions and sparse matmul: `kernels.py` with `segments.wgsl`."""
