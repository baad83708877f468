"""Sliding products and windows."""

__all__: list[str] = []
