"""The built-in backends. Each is imported on first use, and registers itself and its kernels."""
