"""Random bits, and normal samples from them."""
