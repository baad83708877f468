"""Passing tensors to and from other libraries, and a backend's own arrays."""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
