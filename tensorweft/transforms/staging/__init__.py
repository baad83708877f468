"""Tracing a function to a graph, and running that graph: through the engine, or compiled."""
