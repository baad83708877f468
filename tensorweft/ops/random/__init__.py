"""Random tensors, and the streams of bits that they are drawn from."""
