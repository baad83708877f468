"""The deferred style: ops on placeholders and variables build a graph, and a session runs it through `tw.jit`.

`_nodes` has the graph's data structure, and `_sources` its placeholders, constants and variables. `_building` records
calls as nodes, `_gradients` adds their derivatives, and `_session` compiles and runs them.
"""

from tensorweft.graph._building import apply, shape
from tensorweft.graph._gradients import gradients
from tensorweft.graph._nodes import Node, describe
from tensorweft.graph._session import Session
from tensorweft.graph._sources import (
    Variable,
    constant,
    global_variables_initializer,
    group,
    placeholder,
    trainable_variables,
)

__all__ = [
    "Node",
    "Session",
    "Variable",
    "apply",
    "constant",
    "describe",
    "global_variables_initializer",
    "gradients",
    "group",
    "placeholder",
    "shape",
    "trainable_variables",
]
