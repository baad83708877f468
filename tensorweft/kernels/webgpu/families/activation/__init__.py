"""Activations: `softmax.py` with `softmax.wgsl`, and `relu.py`."""
