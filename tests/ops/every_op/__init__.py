"""Tables that run over all functions, or over all kernels."""
