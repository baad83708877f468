"""The driver for wgpu-py."""
