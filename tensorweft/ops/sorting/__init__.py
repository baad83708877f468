"""Sorting, searching in sorted data, and the set functions that build on both."""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
