"""Finding places in sorted tensors."""

__all__: list[str] = []
