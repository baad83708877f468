"""`jit`: a cache of traces, and what ties a trace to each call. The tracing and compiling are in `staging`.

- `api`: `jit` itself, and the lookup in its cache.
- `signature`: the cache's key, made from the arguments.
- `cache_entry`: one trace with its guards, and how a call runs it.
- `host_arguments`: the tracers for Python numbers and NumPy arrays.
- `results`: rebuilding the function's result, and replaying its Python side effects.
- `aliases`: results that are inputs, or views of inputs or of each other.
"""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
