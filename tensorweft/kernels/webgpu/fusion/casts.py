"""Folding casts between 16-bit floats and float32 into the kernels next to them, which saves a pass over memory each.

These kernels compute in float32 whatever they load and store, so their results stay the same.
"""

from collections.abc import Callable, Sequence

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.dtypes import HALVES, float32
from tensorweft.kernels.webgpu.fusion.liveness import use_counts

STORE_ANY = {names.Attention, names.AvgPool, names.LayerNorm, names.LogSoftmax, names.MaxPool, names.Softmax}
"""The kernels that can store any float dtype, which they take as the attr `dtype`."""
_LOAD_ANY = STORE_ANY | {names.Conv, names.Linear, names.MatMul}
"""The kernels that can load any float dtype. A cast after a matmul becomes its epilogue instead."""


def with_folded_casts(graph: Graph, is_built_in: Callable[[Node], bool]) -> Graph:
    if not any(node.kernel == names.Cast for node in graph.nodes):
        return graph
    nodes = _storing_halves(_loading_halves(graph.nodes, graph.outputs, is_built_in), graph.outputs, is_built_in)
    return Graph(graph.inputs, nodes, graph.outputs, graph.constants)


def _with_operands(node: Node, operands: Sequence[Var]) -> Node:
    replacements = dict(zip(node.operands, operands, strict=True))
    inputs = {name: replacements.get(var) for name, var in node.inputs.items()}
    return node._replace(inputs=inputs, operands=tuple(operands))


def _with_result(node: Node, result: Var) -> Node:
    attrs = {**node.attrs, "dtype": result.dtype} if node.kernel in STORE_ANY else node.attrs
    return node._replace(attrs=attrs, results=(result,))


def _loading_halves(given: Sequence[Node], outputs: Sequence[Var], is_built_in: Callable[[Node], bool]) -> list[Node]:
    halves: dict[Var, Var] = {}
    """Maps a value that was cast to float32, or a view of one, to its 16-bit counterpart."""
    nodes = []
    for node in given:
        result = node.results[0]
        if node.kernel == names.Cast and result.dtype is float32 and node.operands[0].dtype in HALVES:
            halves |= {result: node.operands[0]} if is_built_in(node) else {}
        elif not halves.keys().isdisjoint(node.operands) and is_built_in(node):
            operands = [halves.get(var, var) for var in node.operands]
            if node.kernel in names.VIEWS:
                halves[result] = Var(result.shape, operands[0].dtype, result.backend)
                nodes.append(_with_result(_with_operands(node, operands), halves[result]))
            elif node.kernel in _LOAD_ANY:
                node = _with_result(_with_operands(node, operands), result)
        nodes.append(node)
    needed, optional, kept = set(outputs), {*halves, *halves.values()}, []
    for node in reversed(nodes):
        if node.results[0] in needed or node.results[0] not in optional:
            needed.update(node.operands)
            kept.append(node)
    return kept[::-1]


def _storing_halves(given: list[Node], outputs: Sequence[Var], is_built_in: Callable[[Node], bool]) -> list[Node]:
    uses = use_counts(given, outputs)
    nodes: dict[Var, Node] = {}
    """The nodes, keyed by their original first results."""
    for node in given:
        result, chain = node.results[0], [node]
        nodes[result] = node
        if node.kernel != names.Cast or result.dtype not in HALVES or node.operands[0].dtype is not float32:
            continue
        while (var := chain[0].operands[0]) in nodes and uses[var] == 1:
            chain.insert(0, nodes[var])
            if chain[0].kernel not in names.VIEWS:
                break
        if chain[0].kernel in STORE_ANY and all(map(is_built_in, chain)):
            del nodes[result]
            operands = chain[0].operands
            for step in chain[:-1]:
                (old,) = step.results
                new = result if step is chain[-2] else Var(old.shape, result.dtype, old.backend)
                nodes[old], operands = _with_result(_with_operands(step, operands), new), (new,)
    return list(nodes.values())
