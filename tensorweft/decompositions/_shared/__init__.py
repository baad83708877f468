"""Helpers for the decompositions of several families. They register nothing."""
