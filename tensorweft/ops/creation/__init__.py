"""Making tensors: from data, filled with a value, from ranges, and from diagonals."""
