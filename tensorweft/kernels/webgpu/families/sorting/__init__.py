"""Sorting and searching: `kernels.py`, with `radix.wgsl` for long rows, `rank.wgsl` for short, and `search.wgsl`."""
