"""Correlation of vectors: `kernels.py`, with `correlate.wgsl` and `copy_or_clear.wgsl`, which pads its input."""
