"""What AMD's compiler makes of our kernels on the dry GPU, which compiles shaders and runs nothing.

- `jobs/`: the work, with a module for each family of kernels, and the limits that each job must keep
- `survey.py`: running jobs on the dry GPU, and listing their dispatches
- `peers.py`, `jax_js.mjs`, `onnxruntime_side.py`: the same jobs in other libraries
- `__main__.py`: the table of `make bench-dry`
"""
