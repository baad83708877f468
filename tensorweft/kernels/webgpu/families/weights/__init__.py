"""Matmul with 16-bit or quantized weights."""
