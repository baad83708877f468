"""Linear algebra on stacks of matrices."""

__all__: list[str] = []
