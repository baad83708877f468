"""The path from a kernel call to the code that runs it."""
