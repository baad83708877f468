"""Means, spreads and quantiles."""

__all__: list[str] = []
