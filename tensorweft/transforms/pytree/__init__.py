"""Pytrees: nested containers, modules and wrapped layers whose leaves are tensors."""
