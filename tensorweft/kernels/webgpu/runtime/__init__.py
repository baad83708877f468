"""The state of one GPU, and the arrays that live on it."""
