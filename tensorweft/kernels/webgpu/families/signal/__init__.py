"""Correlation of vectors."""
