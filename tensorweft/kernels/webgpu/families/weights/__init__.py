"""Matmul with 16-bit or quantized weights: `kernels.py` with `dequantize_loader.wgsl` and `dequantize_tile.wgsl`."""
