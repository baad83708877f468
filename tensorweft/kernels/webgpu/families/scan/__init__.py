"""Cumulative sums and products: `kernels.py`, with `scan_tiles.wgsl` for GPUs and `scan.wgsl` for software adapters."""
