"""SparseTensor and IndexedSlices, which list their entries' coordinates (COO), and the rules of the ops for them."""
