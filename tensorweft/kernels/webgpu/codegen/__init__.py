"""Generating WGSL."""
