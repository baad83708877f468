"""Fourier transforms: `kernels.py` with a template for each step, `butterflies.py`, and `workgroups.py`."""
