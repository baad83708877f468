"""Moments, quantiles, and calculus on samples. All are written in other families' kernels."""
