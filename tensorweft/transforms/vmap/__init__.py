"""Batching.

- `api`: `vmap` on pytrees and modules, with its axes, writes and assignments.
- `interpreter`: the interpreter that applies each kernel's batching rule, and `flat_vmap`.
"""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
