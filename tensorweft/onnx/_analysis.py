"""What is worked out about a graph once, at load."""

from collections.abc import Iterator

from tensorweft.engine.errors import invalid
from tensorweft.onnx._parse.messages import Graph, ModelFile, Node, Stored
from tensorweft.onnx._parse.protobuf import damaged
from tensorweft.onnx._registry import OPERATORS
from tensorweft.onnx._types import NARROW

IGNORED = {"consumed_inputs", "is_test", "output_sequence", "stash_type", "chunk_size", "accuracy_level"}
"""Attributes that are hints."""

_NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "com.microsoft": 1}
_SHAPE_READERS = "Shape", "Size"
_DECODERS = *_SHAPE_READERS, "Cast", "CastLike", "DequantizeLinear", "QLinearMatMul", "IsNaN", "IsInf"
_READ_FIRST = {"If": 1, "Loop": 2, "Range": 1}
"""How many of their raw inputs these operators look at."""


def all_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in node.graphs:
            yield from all_graphs(inner)


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for inner in node.graphs:
            yield from all_nodes(inner)
        yield node


def check_support(file: ModelFile) -> None:
    lacking = set(file.unsupported)
    for node in all_nodes(file.graph):
        _check_opset(node)
        if (entry := OPERATORS.get(node.operator)) is None:
            lacking.add(node.operator)
            continue
        lacking |= {
            f"{node.operator}'s attribute {name}" for name in node.attributes.keys() - entry.parameters - IGNORED
        }
        extra = [] if entry.variadic else list(enumerate(node.inputs))[len(entry.inputs) :]
        lacking |= {f"{node.operator}'s input {position}" for position, name in extra if name}
        lacking |= {f"{node.operator}'s output {i}" for i, name in enumerate(node.outputs) if name and i in entry.lacks}
    if lacking:
        message = f"the model uses what is not supported: {', '.join(sorted(lacking))}."
        raise invalid(NotImplementedError, f"{message} Export it with standard operators on numeric tensors.")


def _check_opset(node: Node) -> None:
    """A later one may give an operator that we know another meaning."""
    domain = node.operator.rpartition(".")[0]
    if node.opset > (newest := _NEWEST_OPSETS.get(domain, node.opset)):
        message = (
            f"the newest opset of {domain or 'ai.onnx'} that is supported is {newest}, but the model has {node.opset}."
        )
        raise invalid(NotImplementedError, f"{message} Upgrade tensorweft, or export it with opset {newest}.")


def order(graph: Graph, outer: set[str]) -> None:
    """Keep only the nodes and results that the outputs need, each node after those that it needs."""
    makers = {name: i for i, node in enumerate(graph.nodes) for name in node.outputs if name}
    given, reads = {*outer, *graph.inputs, *graph.initializers}, [node.reads for node in graph.nodes]
    needed, pending = set[int](), list(graph.outputs)
    while pending:
        if (name := pending.pop()) not in makers and name not in given:
            raise damaged(f"it uses {name!r}, which is no input, initializer or result")
        if name in makers and makers[name] not in needed:
            needed.add(makers[name])
            pending += reads[makers[name]]
    waiting, nodes, ready = sorted(needed), [], given - makers.keys()
    while waiting:
        later = []
        for i in waiting:
            if ready.issuperset(reads[i]):
                nodes.append(graph.nodes[i])
                for inner in graph.nodes[i].graphs:
                    order(inner, ready)
                ready.update(graph.nodes[i].outputs)
            else:
                later.append(i)
        if later == waiting:
            raise damaged(f"node {graph.nodes[later[0]].name!r} depends on a cycle")
        waiting = later
    graph.nodes, read = nodes, {*graph.outputs, *(name for node in nodes for name in node.reads)}
    for node in nodes:
        named = max(i + 1 for i, name in enumerate(node.outputs) if name)
        node.outputs = [name if name in read else "" for name in node.outputs[:named]]


def resolve_narrow_types(file: ModelFile) -> None:
    """A tensor does not show which narrow type it holds, so the operators that must know get it as an attribute."""
    codes = file.codes | {name: x.code for graph in all_graphs(file.graph) for name, x in graph.initializers.items()}
    for node in all_nodes(file.graph):
        given, attributes = [*(codes.get(name, 0) for name in node.inputs), *[0] * 8], node.attributes
        position = {"CastLike": 1, "QuantizeLinear": 2, "QLinearMatMul": 7}.get(node.operator.rpartition(".")[2])
        if position and given[position] in NARROW:
            attributes["output_dtype"] = given[position]
        code = attributes.get("to") or attributes.get("output_dtype") or (node.operator not in _DECODERS and given[0])
        code = value.code if isinstance(value := attributes.get("value"), Stored) else code
        if node.operator == "com.microsoft.GatherBlockQuantized":
            attributes["narrow"], code = given[0] in NARROW, 0
        if code in NARROW:
            codes |= dict.fromkeys(filter(None, node.outputs), code)
        if node.operator == "BitCast" and NARROW.keys() & {code, given[0]}:
            file.unsupported.add("BitCast of floats or integers that tensors lack")


def wanted_on_host(file: ModelFile) -> set[str]:
    """The inputs and initializers from which, with shapes alone, a shape or a branch is computed."""
    small = {name for name, info in file.inputs.items() if len(info.shape or ()) < 2}
    for graph in all_graphs(file.graph):
        small |= {name for name, x in graph.initializers.items() if len(x.shape) < 2 or x.code == 7}
        small |= set() if graph is file.graph else set(graph.inputs)
    nodes, wanted = list(all_nodes(file.graph)), set()
    for node in nodes:
        if node.operator in _SHAPE_READERS or small.issuperset(node.reads):
            small.update(filter(None, node.outputs))
    for node in reversed(nodes):
        entry, count = OPERATORS[node.operator], _READ_FIRST.get(node.operator, 0)
        wanted |= {name for i, name in enumerate(node.inputs) if entry.role(i) == "known" or i < count}
        if node.operator not in _SHAPE_READERS and wanted & small.intersection(node.outputs):
            wanted.update(node.inputs[:1] if node.operator == "CastLike" else node.reads)
    return wanted & small


def frozen(graph: Graph) -> set[str]:
    """What operators take as statistics or scales, and the scales that multiply one found at run time."""
    nodes = list(all_nodes(graph))
    uses = ((OPERATORS[node.operator], i, name) for node in nodes for i, name in enumerate(node.inputs))
    found = {name for node in nodes if node.operator == "DynamicQuantizeLinear" for name in node.outputs}
    scales = {name for node in nodes if node.operator == "Mul" and found & {*node.inputs} for name in node.inputs}
    return scales | {name for entry, i, name in uses if entry.parameter(i) in entry.frozen}
