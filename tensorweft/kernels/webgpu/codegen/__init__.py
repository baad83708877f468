"""Generating WGSL.

- `program.py`: `GpuProgram` and `Shader`, which a kernel gives the launcher
- `template.py`: the template language of the `.wgsl` files
- `frame.wgsl`: the uniforms and entry point of every shader
- `storage.py`, `storage.wgsl`: how each dtype is stored, and the functions that load and store an operand
- `expressions.py`: the scalar expression of each elementwise kernel
- `library/`: the WGSL functions that any shader may call
- `linking.py`, `aliases.wgsl`: adding those functions to a shader, and writing out its type aliases
- `workgroup_reduce.wgsl`: a reduction across a workgroup, for templates to include
- `costs.py`: estimating from a function's text how long it takes to run and to compile
"""
