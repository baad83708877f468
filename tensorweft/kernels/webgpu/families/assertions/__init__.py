"""Checking data on the GPU: `kernels.py`, its shader `assert.wgsl`, and `status.wgsl`, which reports a bad element."""
