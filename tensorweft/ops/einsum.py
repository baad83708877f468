"""Einstein summation."""

__all__: list[str] = []
