"""Tensors in other libraries. These tests need processes, or packages that a page lacks."""
