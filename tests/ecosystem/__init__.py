"""Tensors in other libraries, and other libraries' test suites on tensors."""
