"""Passing tensors to and from other libraries, and a backend's own arrays."""
