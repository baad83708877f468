"""Finds attention, norms and atan2 that an exporter has decomposed, and fuses each into one node.

Only a call's shapes can confirm a match, so a fused node keeps the nodes that it replaces as its `unfused` subgraph.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._parse.messages import OnnxGraph, OnnxNode
from tensorweft.onnx._registry import OPERATORS, Body, operator

# A pattern is a tuple of an operator and its inputs' patterns, a list of alternatives, or the name of a fused input.
_PRODUCT = ("MatMul", "q", "keys")
_SCORES = [_PRODUCT, ("Mul", _PRODUCT, "factor"), ("Div", _PRODUCT, "divisor")]


def _root(x: Any) -> Any:
    return "Sqrt", ("Add", ("ReduceMean", ("Pow", x, "power"), "axes"), "epsilon")


_CENTERED = ("Sub", "x", ("ReduceMean", "x", "mean_axes"))
_UNIT = [("Div", "x", _root("x")), ("Mul", "x", [("Div", "one", _root("x")), ("Reciprocal", _root("x"))])]
_PATTERNS = [
    ("attention", ("MatMul", ("Softmax", [("Add", _SCORES, "mask"), _SCORES]), "v")),
    ("norm", ("Add", ("Mul", ("Div", _CENTERED, _root(_CENTERED)), "scale"), "bias")),
    ("norm", ("Mul", _UNIT, "scale")),
]


def _matches(
    pattern: Any, name: str, producers: dict[str, OnnxNode], found: dict[Any, Any]
) -> Iterator[dict[Any, Any]]:
    """For each way in which the value `name` fits, `found` plus the fused inputs' values and the nodes by id."""
    if isinstance(pattern, str):
        yield from [found | {pattern: name}] if found.get(pattern, name) == name else []
    elif isinstance(pattern, list):
        yield from (each for choice in pattern for each in _matches(choice, name, producers, found))
    elif (node := producers.get(name)) and node.operator == pattern[0] and _is_plain(node):
        for inputs in [node.inputs, node.inputs[::-1]][: 1 + (node.operator in ("Add", "Mul"))]:
            ways = [found | {id(node): node}]
            for part, given in zip(pattern[1:], [*inputs, "", ""], strict=False):
                ways = [each for way in ways for each in _matches(part, given, producers, way)]
            yield from ways


def _is_plain(node: OnnxNode) -> bool:
    if node.operator == "ReduceMean":
        return node.attributes.get("keepdims", 1) == 1 and (any(node.inputs[1:]) or node.attributes.get("axes") == [-1])
    return node.operator == "Softmax" or not node.attributes


def _with_angles(graph: OnnxGraph) -> list[OnnxNode]:
    """The nodes, with ``Atan(Div(y, x))`` replaced by `angle`. The Div stays if another node reads it."""
    quotients = {node.outputs[0]: node for node in graph.nodes if node.operator == "Div" and not node.attributes}
    nodes = [
        OnnxNode("angle", node.name, quotients[node.inputs[0]].inputs, node.outputs, {})
        if node.operator == "Atan" and len(node.inputs) == 1 and node.inputs[0] in quotients
        else node
        for node in graph.nodes
    ]
    unread = quotients.keys() - {*graph.outputs, *(name for node in nodes for name in node.reads)}
    return [node for node in nodes if unread.isdisjoint(node.outputs)]


def fuse(graph: OnnxGraph) -> None:
    graph.nodes = _with_angles(graph)
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])
    producers = {name: node for node in graph.nodes for name in node.outputs if name}
    order = {id(node): i for i, node in enumerate(graph.nodes)}
    nodes: dict[int, OnnxNode] = {id(node): node for node in graph.nodes}
    for last in graph.nodes:
        tried = (each for each in _PATTERNS if each[1][0] == last.operator)
        for fused, found in ((a, b) for a, pattern in tried for b in _matches(pattern, last.outputs[0], producers, {})):
            parts = sorted((each for each in found.values() if isinstance(each, OnnxNode)), key=lambda x: order[id(x)])
            inner = Counter(name for node in parts for name in node.reads)
            hidden = [node.outputs[0] for node in parts[:-1]]
            if all(inner[name] == uses[name] and name not in found.values() for name in hidden):
                attributes: dict[str, Any] = {"unfused": OnnxGraph(parts, [], last.outputs, {})}
                for node in (node for node in parts if node.operator == "Softmax"):
                    attributes["axis"] = node.attributes.get("axis", 1 if node.opset < 13 else -1)
                inputs = [found.get(name, "") for name in OPERATORS[fused].inputs]
                nodes[id(last)] = OnnxNode(fused, last.name, inputs, last.outputs, attributes)
                for node in parts:
                    del producers[node.outputs[0]]
                for node in parts[:-1]:
                    del nodes[id(node)]
                break
    graph.nodes = list(nodes.values())


def _number(x: Any, default: float, rank: int) -> Any:
    """`x` as a Python number, if it is one element on the host and broadcasts to no more than `rank` axes, or None."""
    known = isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= rank and x.dtype.kind in "iuf"
    return default if x is None else x.item() if known else None


@operator("angle", upcast=True)
def angle(y: Tensor, x: Tensor) -> Tensor:
    """``Atan(Div(y, x))``, which exporters write as the first step of atan2. At the origin it gives 0, not NaN.

    onnxruntime's Fourier transforms leave rounding errors where ours give 0, so models count on a phase in every bin.
    """
    is_left = tw.signbit(x)
    return tw.atan2(tw.where(is_left, -y, y), tw.where(is_left, -x, x))


@operator("attention", raw="factor divisor", folds=False, upcast=True)
def attention(
    q: Any, keys: Any, v: Any, mask: Any = None, factor: Any = None, divisor: Any = None, *, axis: int, unfused: Body
) -> Any:
    factor, divisor = _number(factor, 1, q.ndim), _number(divisor, 1, q.ndim)
    if factor and divisor and 2 <= q.ndim == keys.ndim == v.ndim < 8 and axis in (-1, q.ndim - 1):
        scores = (*tw.broadcast_shapes(q.shape[:-2], keys.shape[:-2]), q.shape[-2], keys.shape[-1])
        if mask is None or tw.broadcast_shapes(mask.shape, scores) == scores:
            return tw.nn.scaled_dot_product_attention(q, keys.mT, v, mask, scale=factor / divisor)
    return unfused()[0]


@operator("norm", raw="epsilon power one axes mean_axes", folds=False, upcast=True)
def norm(
    x: Any,
    scale: Any,
    epsilon: Any,
    power: Any,
    bias: Any = None,
    one: Any = None,
    axes: Any = None,
    mean_axes: Any = None,
    *,
    unfused: Body,
) -> Any:
    epsilon, *fixed = (
        _number(each, usual, x.ndim)
        for each, usual in [(epsilon, 0), (power, 2), (one, 1), (axes, -1), (mean_axes, -1)]
    )
    row = x.shape[-1:]
    if epsilon is None or fixed != [2, 1, -1, -1] or scale.shape != row or (bias is not None and bias.shape != row):
        return unfused()[0]
    return tw.nn.rms_norm(x, row, scale, epsilon) if bias is None else tw.nn.layer_norm(x, row, scale, bias, epsilon)
