"""Errors that depend on the elements of tensors, which a GPU reports late."""
