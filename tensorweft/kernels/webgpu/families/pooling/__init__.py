"""Maximum and average pooling: `kernels.py` with `pool.wgsl`."""
