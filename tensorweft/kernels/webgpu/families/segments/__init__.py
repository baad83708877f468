"""Segment reductions and sparse matmul."""
