"""`vmap`, and the interpreter behind it."""
