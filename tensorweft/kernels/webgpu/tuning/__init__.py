"""Which variant of each kernel an adapter gets."""
