"""Tensors to and from the images of a web page, under Pyodide."""

from tensorweft.browser._pixels import draw, from_pixels

__all__ = ["draw", "from_pixels"]
