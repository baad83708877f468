"""The path from a kernel call to the code that runs it.

run_kernel   The entry point. It gives the call to a transform, if one follows an input, and else to `execute`.
execute      Runs the backend's kernel, or else the kernel's decomposition, or else the cpu's kernel
validation   Checks the results of plugins' kernels against the shape rules
"""
