"""Reducing the rows that share a segment id."""
