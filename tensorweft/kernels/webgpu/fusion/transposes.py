"""Computing ``(a @ b).mT`` as ``b.mT @ a.mT``, whose elements lie in the order that the consumers see.

A matmul reads either order as quickly. So the gradient of a linear layer's weight gets the order of the weight, and an
optimizer updates the two in one pass.
"""

from collections.abc import Callable

from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.kernel_names import MatMul, Transpose
from tensorweft.kernels.webgpu.fusion.liveness import use_counts

_SHORTEST_SIDE = 32  # below that, one order has a kernel of its own


def with_transposed_products(graph: Graph, is_built_in: Callable[[Node], bool]) -> Graph:
    uses = use_counts(graph.nodes, graph.outputs)
    swaps = {node.operands[0]: node for node in graph.nodes if node.kernel == Transpose and _swaps_last_axes(node)}
    nodes, replaced = [], set()
    for node in graph.nodes:
        swap = swaps.get(node.results[0]) if node.kernel == MatMul and uses[node.results[0]] == 1 else None
        if swap and min(swap.results[0].shape[-2:]) >= _SHORTEST_SIDE and is_built_in(node) and is_built_in(swap):
            nodes += [_swapped(x, node.scope) for x in node.operands]
            b, a = (each.results[0] for each in nodes[-2:])
            nodes.append(node._replace(inputs={"a": a, "b": b}, operands=(a, b), results=swap.results))
            replaced.add(swap.results)
        elif node.results not in replaced:
            nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs, graph.constants)


def _last_axes_swapped(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2


def _swaps_last_axes(node: Node) -> bool:
    return tuple(node.attrs["axes"]) == _last_axes_swapped(len(node.attrs["axes"]))


def _swapped(x: Var, scope: str) -> Node:
    axes = _last_axes_swapped(len(x.shape))
    result = Var(tuple(x.shape[axis] for axis in axes), x.dtype, x.backend)
    return Node(Transpose, {"x": x}, {"axes": axes}, (x,), (result,), scope=scope)
