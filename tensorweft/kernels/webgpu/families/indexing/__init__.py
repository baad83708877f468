"""Slices, gathers and scatters: `kernels.py`, and their one shader, `gather_scatter.wgsl`."""
