"""`jit`: the cache of traces, and what ties a trace to each call."""
