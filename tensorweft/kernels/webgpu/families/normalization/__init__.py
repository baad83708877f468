"""Layer norm and RMS norm: `layer_norm.py` with `layer_norm.wgsl`."""
