"""Running a transform's function on modules, which are mutable and shared."""
