"""Scattering updates in the shape that they were computed in, if a reshape then merged some of their axes.

A fused expression often has no such view, and would be stored first. A rotary embedding, which turns pairs of elements,
is thus computed by the scatter that writes it to a cache.
"""

import math
from collections.abc import Callable

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.shapes import Shape, with_length
from tensorweft.kernels.webgpu.fusion.liveness import use_counts
from tensorweft.kernels.webgpu.fusion.statements import common_shape


def with_unmerged_updates(graph: Graph, is_built_in: Callable[[Node], bool]) -> Graph:
    if not any(node.kernel == names.Scatter for node in graph.nodes):
        return graph
    uses = use_counts(graph.nodes, graph.outputs)
    nodes = {node.results[0]: node for node in graph.nodes}
    for scatter in (node for node in graph.nodes if node.kernel == names.Scatter):
        chain = [scatter]
        while (var := chain[0].inputs.get("updates", chain[0].operands[0])) in nodes and uses[var] == 1:
            chain.insert(0, nodes[var])
            if chain[0].kernel not in (names.Cast, names.Transpose):
                break
        if chain[0].kernel == names.Reshape and all(map(is_built_in, chain)):
            nodes |= {old.results[0]: new for old, new in zip(chain, _unmerged(chain), strict=False)}
    return Graph(graph.inputs, list(nodes.values()), graph.outputs, graph.constants)


def _unmerged(chain: list[Node]) -> list[Node]:
    """A reshape, casts and transposes, and a scatter, rewritten so that the reshape only splits axes. Else nothing."""
    reshape, *between, scatter = chain
    (value,), (merged,) = reshape.operands, reshape.results
    lengths = list(common_shape(value.shape, merged.shape) or ())
    if not lengths:
        return []
    parts: list[Shape] = []
    """For each axis of the original value, the lengths of the axes that it now consists of."""
    for length in merged.shape:
        count = next(count for count in range(len(lengths) + 1) if math.prod(lengths[:count]) == length)
        parts.append(tuple(lengths[:count]) or (1,))
        del lengths[:count]

    def rewritten(node: Node, **attrs: object) -> Node:
        nonlocal value
        operand, value = value, Var(sum(parts, ()), node.results[0].dtype, merged.backend)
        return node._replace(
            inputs={"x": operand}, operands=(operand,), attrs={**node.attrs, **attrs}, results=(value,)
        )

    nodes = [rewritten(reshape, shape=sum(parts, ()))]
    for node in between:
        if node.kernel == names.Cast:
            nodes.append(rewritten(node))
        else:
            axes = [range(start := sum(map(len, parts[:i])), start + len(parts[i])) for i in node.attrs["axes"]]
            parts = [parts[i] for i in node.attrs["axes"]]
            nodes.append(rewritten(node, axes=tuple(axis for each in axes for axis in each)))
    old_axis = scatter.attrs["axis"]
    axis = sum(map(len, parts[:old_axis]))
    attrs = {"axis": axis, "shape": with_length(value.shape, axis, scatter.attrs["shape"][old_axis])}
    inputs = {**scatter.inputs, "updates": value}
    nodes.append(scatter._replace(inputs=inputs, operands=(inputs["x"], value, inputs["indices"]), attrs=attrs))
    return nodes if len(parts[old_axis]) == 1 else []
