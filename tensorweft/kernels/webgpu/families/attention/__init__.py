"""Scaled dot-product attention and its gradient.

- `kernels.py`: the kernels, which choose a program and split the keys
- `forward.py`: the programs for many queries (`prefill.wgsl`) and for few (`decode.wgsl`), and `merge.wgsl`
- `gradient.py`: the programs of the gradient, `cotangents.wgsl` and then `gradient.wgsl`
- `tiles.py`: the two matmuls in workgroup memory that prefill and the gradient are made of
- `rows.py`: how all those address their operands
- `software.py`: the program of software adapters
"""
