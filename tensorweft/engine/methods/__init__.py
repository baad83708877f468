"""What Tensor does by calling the ops."""
