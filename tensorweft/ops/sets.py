"""Tensors as sets of values."""

__all__: list[str] = []
