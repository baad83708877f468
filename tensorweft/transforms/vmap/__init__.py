"""Batching.

- `api`: `vmap` on pytrees and modules, with its axes, writes and assignments.
- `interpreter`: the interpreter that applies each kernel's batching rule, and `flat_vmap`.
"""
