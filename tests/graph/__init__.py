"""The deferred style of `tw.graph`."""
