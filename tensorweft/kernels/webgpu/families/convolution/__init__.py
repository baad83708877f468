"""Convolution as a matmul: `conv.py`, and `im2col_loader.wgsl`, which loads the input's windows in place."""
