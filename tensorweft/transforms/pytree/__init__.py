"""Pytrees: nested containers, modules and wrapped layers, whose leaves are usually tensors.

- `tree`: mapping, flattening and comparing pytrees.
- `nodes`: `PyTreeNode`, the base class of modules and sparse tensors.
- `wrappers`: layers inside `jit`, `checkpoint`, `vmap` or `functools.partial`.
- `live`: a weak registry of the nodes and optimizers that exist.
"""
