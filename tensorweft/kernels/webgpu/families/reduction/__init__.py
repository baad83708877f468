"""Sums, products and extremes over axes.

- `kernels.py`: the passes, with `reduce.wgsl` and `reduce_columns.wgsl`
- `accumulators.py`, `accumulator.wgsl`: their arithmetic, which scans, pooling and segments use too
"""
