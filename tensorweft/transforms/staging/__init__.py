"""Tracing a function to a graph, and running that graph: through the engine, or compiled."""

from tensorweft.transforms.staging.graphs import barrier, evaluate, pruned
from tensorweft.transforms.staging.replay import execute
from tensorweft.transforms.staging.tracing import Closure, trace

__all__ = ["Closure", "barrier", "evaluate", "execute", "pruned", "trace"]
