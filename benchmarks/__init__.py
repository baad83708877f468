"""tensorweft beside hand-written WGSL and NumPy. Run `make bench`."""
