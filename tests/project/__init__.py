"""The wheel, the public names, the docs, the examples and the command line."""
