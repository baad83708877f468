"""The microkernels that measure an adapter's peak rates: `kernels.py`, and their template `peak.wgsl`."""
