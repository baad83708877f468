"""Reductions, and their variants that skip NaN."""
