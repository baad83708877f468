"""Staging: tracing a function to a graph, and running that graph. `jit`, control flow and `checkpoint` are built on it.

- `tracing`: from a Python function to a graph.
- `affine_index`: integers as affine expressions, by which a slice at a traced offset has a known length.
- `graphs`: evaluating a graph node by node, and removing dead code.
- `lowering`: inlining, decomposing and constant folding.
- `executable`: compiling a lowered graph on its backends, and running it.
- `call`: a graph as one higher-order primitive, so that `grad` and `vmap` can transform it.
- `residuals`: which values the backward pass of such a call computes again.
- `composite`: such a call for an op that is a formula of other ops, so that it is fused in eager mode too.
"""
