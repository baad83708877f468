"""Tensors, dtypes, dispatch, memory and profiles."""
