"""Convolution. `conv.py` chooses between two kernels, which both read the input in place and take an epilogue.

- `implicit.py`, `im2col_loader.wgsl`: a matmul whose right operand is the input's windows
- `filters.py`, `filters.wgsl`: the copy that makes a matrix of its filters
- `direct.py`, `direct.wgsl`: the kernel for groups of few filters, such as a depthwise convolution's
- `taps.py`, `taps.wgsl`: which taps of a window meet which elements of the input
"""
