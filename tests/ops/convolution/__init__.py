"""Convolution and morphology."""
