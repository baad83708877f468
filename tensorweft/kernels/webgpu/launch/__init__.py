"""From a kernel's program and its arrays to dispatches, and the programs that many kernels share.

- `launcher.py`: `launch`, which runs a program on arrays of any size
- `planning.py`: the shader, bindings and uniforms for one set of layouts
- `map.py`, `map.wgsl`: the program for an elementwise expression
- `rows.py`, `rows.wgsl`: the program for several passes over each row
- `steps.py`, `steps.wgsl`: programs that are declared by their operands' axes
- `move.wgsl`, `weighted_sum.wgsl`: two such steps, which several families use
- `numbers.wgsl`: arithmetic for templates that take both real and complex operands
"""
