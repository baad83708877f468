"""Rearranging elements: reshaping, joining, repeating and padding."""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
