"""Matrix multiplication, which convolution and quantized weights use too.

- `matmul.py`: the program, the choice of its tile, and split-K
- `tiles.py`: how each kind of tile loads and multiplies
- `matvec.py`, `matvec.wgsl`: the kernel for a few vectors times a matrix
- `output.wgsl`: storing an element of the output, after its epilogue
- `matmul.wgsl`: what the variants share
- `int8_dot.wgsl`: four products of int8s at once
- `matmul_registers.wgsl`, `matmul_shared.wgsl`, `matmul_subgroup_matrix.wgsl`: the variants
"""
