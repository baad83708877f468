"""Random bits, and normal samples from them: `kernels.py` with `normal_quantiles.wgsl`."""
