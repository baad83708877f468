"""Reductions that skip NaN."""

__all__: list[str] = []
