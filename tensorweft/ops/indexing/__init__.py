"""Reading and writing chosen elements: square brackets, `x.at`, and functions such as `take`."""
