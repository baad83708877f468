"""Automatic differentiation.

- `tape`: reverse mode on flat lists of tensors.
- `reverse`: `grad`, `value_and_grad`, `vjp` and `stop_gradient`, on pytrees.
- `forward`: `jvp`, whose rules are derived from the reverse-mode ones.
- `arguments`: which leaves of the arguments get gradients, and the pytree in which those are returned.
- `sparse_rows`: the cotangent of an embedding table with sparse lookups.
"""
