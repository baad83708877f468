"""The analyses and checks of a graph that run once, when it is loaded."""

from collections.abc import Iterator

from tensorweft.engine.errors import invalid
from tensorweft.onnx._parse.messages import FileTensor, ModelFile, OnnxGraph, OnnxNode
from tensorweft.onnx._parse.protobuf import damaged
from tensorweft.onnx._registry import OPERATORS
from tensorweft.onnx._types import SMALL_TYPES

IGNORED_ATTRIBUTES = {"consumed_inputs", "is_test", "output_sequence", "stash_type", "chunk_size", "accuracy_level"}
"""Attributes that are only hints."""

_NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "com.microsoft": 1}
_SHAPE_READERS = "Shape", "Size"
_DO_NOT_KEEP_TYPE = *_SHAPE_READERS, "Cast", "CastLike", "DequantizeLinear", "QLinearMatMul", "IsNaN", "IsInf"
_CONTROL_INPUTS = {"If": 1, "Loop": 2, "Range": 1}
"""How many leading inputs these operators read on the host if they can, although they are declared `raw`."""


def all_graphs(graph: OnnxGraph) -> Iterator[OnnxGraph]:
    yield graph
    for node in graph.nodes:
        for inner in node.graphs:
            yield from all_graphs(inner)


def all_nodes(graph: OnnxGraph) -> Iterator[OnnxNode]:
    for node in graph.nodes:
        for inner in node.graphs:
            yield from all_nodes(inner)
        yield node


def check_support(file: ModelFile) -> None:
    unsupported = set(file.unsupported)
    for node in all_nodes(file.graph):
        _check_opset(node)
        if (entry := OPERATORS.get(node.operator)) is None:
            unsupported.add(node.operator)
            continue
        unknown = node.attributes.keys() - entry.parameters - IGNORED_ATTRIBUTES
        unsupported |= {f"{node.operator}'s attribute {name}" for name in unknown}
        extra = [] if entry.variadic else list(enumerate(node.inputs))[len(entry.inputs) :]
        unsupported |= {f"{node.operator}'s input {position}" for position, name in extra if name}
        used = {i for i, name in enumerate(node.outputs) if name}
        unsupported |= {f"{node.operator}'s output {i}" for i in used.intersection(entry.missing_outputs)}
    if unsupported:
        message = f"the model uses what is not supported: {', '.join(sorted(unsupported))}."
        raise invalid(NotImplementedError, f"{message} Export it with standard operators on numeric tensors.")


def _check_opset(node: OnnxNode) -> None:
    """Refuse an opset that is newer than we know, since it may change what a known operator means."""
    domain = node.operator.rpartition(".")[0]
    if node.opset > (newest := _NEWEST_OPSETS.get(domain, node.opset)):
        message = (
            f"the newest opset of {domain or 'ai.onnx'} that is supported is {newest}, but the model has {node.opset}."
        )
        raise invalid(NotImplementedError, f"{message} Upgrade tensorweft, or export it with opset {newest}.")


def prune_and_sort(graph: OnnxGraph, outer: set[str]) -> None:
    """Drop the nodes and node outputs that the graph's outputs do not need, and sort the rest topologically."""
    producers = {name: i for i, node in enumerate(graph.nodes) for name in node.outputs if name}
    given, reads = {*outer, *graph.inputs, *graph.initializers}, [node.reads for node in graph.nodes]
    needed, pending = set[int](), list(graph.outputs)
    while pending:
        if (name := pending.pop()) not in producers and name not in given:
            raise damaged(f"it uses {name!r}, which is no input, initializer or result")
        if name in producers and producers[name] not in needed:
            needed.add(producers[name])
            pending += reads[producers[name]]
    waiting, nodes, ready = sorted(needed), [], given - producers.keys()
    while waiting:
        later = []
        for i in waiting:
            if ready.issuperset(reads[i]):
                nodes.append(graph.nodes[i])
                for inner in graph.nodes[i].graphs:
                    prune_and_sort(inner, ready)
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


def resolve_small_types(file: ModelFile) -> None:
    """Pass the element type as an attribute to the operators that must know which of `SMALL_TYPES` an input has.

    A tensor does not show it, since such types are held in wider dtypes.
    """
    initializers = {name: x for graph in all_graphs(file.graph) for name, x in graph.initializers.items()}
    elem_types = file.elem_types | {name: x.elem_type for name, x in initializers.items()}
    for node in all_nodes(file.graph):
        given, attributes = [*(elem_types.get(name, 0) for name in node.inputs), *[0] * 8], node.attributes
        position = {"CastLike": 1, "QuantizeLinear": 2, "QLinearMatMul": 7}.get(node.operator.rpartition(".")[2])
        if position and given[position] in SMALL_TYPES:
            attributes["output_dtype"] = given[position]
        inherited = node.operator not in _DO_NOT_KEEP_TYPE and given[0]
        elem_type = attributes.get("to") or attributes.get("output_dtype") or inherited
        elem_type = value.elem_type if isinstance(value := attributes.get("value"), FileTensor) else elem_type
        if node.operator == "com.microsoft.GatherBlockQuantized":
            attributes["narrow"], elem_type = given[0] in SMALL_TYPES, 0
        if elem_type in SMALL_TYPES:
            elem_types |= dict.fromkeys(filter(None, node.outputs), elem_type)
        if node.operator == "BitCast" and SMALL_TYPES.keys() & {elem_type, given[0]}:
            file.unsupported.add("BitCast of floats or integers that tensors lack")


def wanted_on_host(file: ModelFile) -> set[str]:
    """The small inputs and initializers that decide a shape or a branch, and so are best kept on the host."""
    small = {name for name, info in file.inputs.items() if len(info.shape or ()) < 2}
    for graph in all_graphs(file.graph):
        small |= {name for name, x in graph.initializers.items() if len(x.shape) < 2 or x.elem_type == 7}
        small |= set() if graph is file.graph else set(graph.inputs)
    nodes, wanted = list(all_nodes(file.graph)), set()
    for node in nodes:
        if node.operator in _SHAPE_READERS or small.issuperset(node.reads):
            small.update(filter(None, node.outputs))
    for node in reversed(nodes):
        entry, count = OPERATORS[node.operator], _CONTROL_INPUTS.get(node.operator, 0)
        wanted |= {name for i, name in enumerate(node.inputs) if entry.role(i) == "static" or i < count}
        if node.operator not in _SHAPE_READERS and wanted & small.intersection(node.outputs):
            wanted.update(node.inputs[:1] if node.operator == "CastLike" else node.reads)
    return wanted & small


def untrainable_names(graph: OnnxGraph) -> set[str]:
    """The values that are not weights: operators' `frozen` inputs, and scales that multiply a dynamic scale."""
    nodes = list(all_nodes(graph))
    uses = ((OPERATORS[node.operator], i, name) for node in nodes for i, name in enumerate(node.inputs))
    found = {name for node in nodes if node.operator == "DynamicQuantizeLinear" for name in node.outputs}
    scales = {name for node in nodes if node.operator == "Mul" and found & {*node.inputs} for name in node.inputs}
    return scales | {name for entry, i, name in uses if entry.parameter(i) in entry.frozen}
