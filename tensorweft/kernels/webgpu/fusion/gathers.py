"""Moving the bounds check of some indices into the gather that follows it, which saves a dispatch."""

from collections.abc import Callable

from tensorweft.engine.backends.graph import Graph, Node
from tensorweft.kernel_names import Assert, Take


def with_asserting_gathers(graph: Graph, is_built_in: Callable[[Node], bool]) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if nodes and _checks_indices_of(nodes[-1], node) and is_built_in(nodes[-1]) and is_built_in(node):
            attrs = nodes.pop().attrs
            node = node._replace(attrs={**node.attrs, "assertion": (attrs["bounds"][0] < 0, attrs["failure"])})
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs, graph.constants)


def _checks_indices_of(assertion: Node, gather: Node) -> bool:
    if assertion.kernel != Assert or gather.kernel != Take or assertion.operands != gather.operands[1:]:
        return False
    length = gather.operands[0].shape[gather.attrs["axis"]]
    return assertion.attrs["bounds"] in ((-length, length - 1), (0, length - 1))
