"""Products and norms. Solving and decomposing matrices is in `factorization`."""
