"""SparseTensor and IndexedSlices, which are in coordinate (COO) format, and the ops' rules for them, by family."""
