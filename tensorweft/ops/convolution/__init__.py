"""Convolution, and greyscale morphology."""
