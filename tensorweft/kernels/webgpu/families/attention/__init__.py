"""Scaled dot-product attention: `forward.py` with `forward.wgsl`, and `merge.wgsl` for keys that were split."""
