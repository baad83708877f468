"""Differences, integrals and interpolation of samples."""

__all__: list[str] = []
