"""The machinery of the webgpu backend. The results of its kernels are tested with their ops."""
