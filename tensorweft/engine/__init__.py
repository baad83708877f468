"""Tensors, dtypes, devices, and the way from a kernel name to the code that runs it."""
