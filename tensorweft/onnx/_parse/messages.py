"""From the messages of onnx.proto, whose field numbers appear here, to graphs. Local functions are inlined."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.onnx._parse.protobuf import Message, damaged
from tensorweft.onnx._types import DTYPES, SMALL_TYPES, STRING, dtype_of
from tensorweft.ops._shared import check

ReadExternal = Callable[[str], NDArray[np.uint8]]
"""Returns the bytes of a file of external data, given its location."""

_DEEPEST = 40  # levels of nested subgraphs and function calls
_MOST_NODES = 10**6  # after inlining, through which a small file could ask for any number


class ValueInfo(NamedTuple):
    """What a model declares about an input or an output."""

    dtype: DType | None
    """The dtype of the tensor, or of those in the sequence. None if it is not declared."""
    shape: tuple[int | str | None, ...] | None
    """A dynamic length is its symbolic name, or None. The whole shape is None if the rank is not declared."""
    sequence: bool = False
    """Whether it is a list of tensors."""
    optional: bool = False
    """Whether it may be None."""


class FileTensor:
    """A TensorProto, or a SparseTensorProto if it has `indices`. It is decoded only by `array`."""

    message: Message
    name: str
    elem_type: int
    shape: tuple[int, ...]
    external: dict[str, str]
    indices: "FileTensor | None"

    def __init__(self, message: Message, sparse: bool = False) -> None:
        self.indices = FileTensor(message.child(2)) if sparse else None
        self.message = message.child(1) if sparse else message
        self.name, self.elem_type = self.message.text(8), self.message.number(2)
        self.shape = tuple(message.integers(3 if sparse else 1).tolist())
        self.external = self.message.pairs(13) if self.message.number(14) else {}

    def array(self, fetch: ReadExternal) -> NDArray[Any]:
        if min(self.shape, default=0) < 0:
            raise damaged(f"tensor {self.name!r} has shape {self.shape}")
        check.shape(self.shape)
        if self.indices is None:
            return host.cast(self._elements(fetch), dtype_of(self.elem_type)).reshape(self.shape)
        return self._dense(FileTensor(self.message).array(fetch), self.indices.array(fetch))

    def _dense(self, values: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
        """Densify a sparse tensor. Each index is a row of coordinates, or a position in the flattened tensor."""
        shape = (math.prod(self.shape),) if indices.ndim == 1 else self.shape
        rows = indices[:, None] if indices.ndim == 1 else indices
        if not shape or rows.dtype.kind != "i" or (values.shape, rows.shape[1:]) != (rows.shape[:1], (len(shape),)):
            parts = f"values of shape {values.shape} and {indices.dtype} indices of shape {indices.shape}"
            raise damaged(f"sparse tensor {self.name!r} of shape {self.shape} has {parts}")
        if ((rows < 0) | (rows >= shape)).any():
            raise damaged(f"sparse tensor {self.name!r} has an index outside its shape {self.shape}")
        check.room(math.prod(shape), values.itemsize, f"elements of sparse tensor {self.name!r}")
        dense = np.zeros(shape, values.dtype)
        dense[tuple(rows.T)] = values
        return dense.reshape(self.shape)

    def _byte_count(self, key: str, default: int) -> int:
        text = self.external.get(key, str(default)).strip()
        if not text.isdecimal() or len(text) > 20:
            raise damaged(f"the {key} of tensor {self.name!r} in its external data is {brief(text)}")
        return int(text)

    def _elements(self, fetch: ReadExternal) -> NDArray[Any]:
        message, dtype, count = self.message, DTYPES[self.elem_type], math.prod(self.shape)
        bits = SMALL_TYPES[self.elem_type].bits if self.elem_type in SMALL_TYPES else 8 * dtype.itemsize
        if self.external:
            start, data = self._byte_count("offset", 0), fetch(self.external.get("location", ""))
            refuse_lfs_pointer(data, repr(self.external["location"]))
            data = data[start : start + self._byte_count("length", -(-count * bits // 8))]
        elif fixed := next((each for each in (9, 4, 10) if each in message.payloads), 0):
            data = np.frombuffer(message.joined(fixed), np.uint8)
        else:
            bits = 8 if bits == 6 else bits
            data = np.concatenate([message.integers(each) for each in (5, 7, 11)])
            data = data.astype(f"u{min(-(-bits // 8), 8)}").view(np.uint8)
        if len(data) != (size := -(-count * bits // 8)):
            where = f" in {self.external['location']!r}, which may be truncated" if self.external else ""
            raise damaged(
                f"tensor {self.name!r} of shape {self.shape} takes {size:,} bytes, but has {len(data):,}{where}"
            )
        small = SMALL_TYPES.get(self.elem_type)
        return small.decode(data, count, bits) if small else data.view(dtype._stored)


@dataclass
class OnnxNode:
    operator: str
    """The op_type, prefixed with its domain unless that is the default one."""
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 1

    @property
    def graphs(self) -> list["OnnxGraph"]:
        return [each for each in self.attributes.values() if isinstance(each, OnnxGraph)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the values from outer scopes that its subgraphs use."""
        return [*filter(None, self.inputs), *(name for graph in self.graphs for name in graph.captures())]


@dataclass
class OnnxGraph:
    nodes: list[OnnxNode]
    inputs: list[str]
    outputs: list[str]
    initializers: dict[str, FileTensor]

    def captures(self) -> set[str]:
        own = {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}
        return {*self.outputs, *(name for node in self.nodes for name in node.reads)} - own


class _FunctionScope(NamedTuple):
    """The names and attributes in effect in the main graph, or in one call of a function."""

    opsets: dict[str, int]
    arguments: dict[str, str]
    attributes: dict[str, Any]
    prefix: str = ""
    depth: int = 0

    def renamed(self, names: list[str]) -> list[str]:
        return [self.arguments.get(name, name and self.prefix + name) for name in names]


class ModelFile:
    metadata: dict[str, str]
    graph: OnnxGraph
    tensors: list[FileTensor]
    unsupported: set[str]
    elem_types: dict[str, int]
    inputs: dict[str, ValueInfo]
    outputs: dict[str, ValueInfo]

    def __init__(self, data: memoryview) -> None:
        refuse_lfs_pointer(data, "this")
        if bytes(data[:64]).lstrip()[:1] in (b"<", b"{"):
            raise damaged(f"it is text, which starts with {bytes(data[:24])!r}")
        model = Message(data)
        if 7 not in model.payloads or (8 not in model.payloads and model.number(1) > 2):
            raise damaged(f"its {len(data):,} bytes hold no graph or no opset, so it is truncated or of another format")
        self.metadata = model.pairs(14)
        self.tensors = []
        self.unsupported = set()
        self._functions = {(_qualified(f.text(10), f.text(1)), f.text(13)): f for f in model.children(25)}
        self._calls = itertools.count()
        main = model.child(7)
        if self._functions and (count := self._node_count(main.children(1), {})) > _MOST_NODES:
            message = f"a model's functions may unfold into {_MOST_NODES:,} nodes, but these make {count:,}."
            raise invalid(ValueError, f"{message} Export what repeats as a Loop.")
        self.graph = self._graph(main, _FunctionScope(_opsets(model, 8), {}, {}))
        self.elem_types = {}
        """The element types of the inputs and outputs."""
        self.inputs, self.outputs = ({x.text(1): self._info(x) for x in main.children(each)} for each in (11, 12))

    def _info(self, value: Message) -> ValueInfo:
        kind, wrappers = value.child(2), list[int]()
        while wrapper := next((each for each in (4, 9) if each in kind.payloads), 0):
            kind, wrappers = kind.child(wrapper).child(1), [*wrappers, wrapper]
        if 5 in kind.payloads:
            self.unsupported.add("maps")
        tensor = kind.child(1)
        self.elem_types[value.text(1)] = elem_type = self._supported(tensor.number(1))
        lengths = [(x.numbers.get(1, [-1])[-1], x.text(2)) for x in tensor.child(2).children(1)]
        shape = tuple(length if length >= 0 else name or None for length, name in lengths)
        dtype = dtype_of(elem_type) if elem_type in DTYPES else None
        return ValueInfo(dtype, shape if 2 in tensor.payloads else None, 4 in wrappers, 9 in wrappers)

    def _supported(self, elem_type: int) -> int:
        if elem_type and elem_type not in DTYPES:
            self.unsupported.add("strings" if elem_type == STRING else f"element type {elem_type}")
        return elem_type

    def _tensor(self, message: Message, sparse: bool = False) -> FileTensor:
        tensor = FileTensor(message, sparse)
        for part in filter(None, (tensor, tensor.indices)):
            self.tensors.append(part)
            if not self._supported(part.elem_type):
                raise damaged(f"tensor {tensor.name!r} has no element type")
        return tensor

    def _graph(self, graph: Message, scope: _FunctionScope) -> OnnxGraph:
        tensors = [self._tensor(each, part == 15) for part in (5, 15) for each in graph.children(part)]
        inputs, outputs = (scope.renamed([each.text(1) for each in graph.children(part)]) for part in (11, 12))
        initializers = {scope.prefix + each.name: each for each in tensors}
        return OnnxGraph(self._nodes(graph.children(1), scope), inputs, outputs, initializers)

    def _function(self, node: Message) -> Message | None:
        return self._functions.get((_qualified(node.text(7), node.text(4)), node.text(8)))

    def _node_count(self, messages: list[Message], counts: dict[Message, int], depth: int = 0) -> int:
        """How many nodes inlining would make. `counts` keeps those of the functions, so each is read once."""
        _check_depth(depth)
        total = len(messages)
        for message in messages:
            graphs = [each.child(6) for each in message.children(5) if 6 in each.payloads]
            total += sum(self._node_count(graph.children(1), counts, depth + 1) for graph in graphs)
            if function := self._function(message):
                if function not in counts:
                    counts[function] = self._node_count(function.children(7), counts, depth + 1)
                total += counts[function]
        return total

    def _nodes(self, messages: list[Message], scope: _FunctionScope) -> list[OnnxNode]:
        _check_depth(scope.depth)
        nodes, scope = [], scope._replace(depth=scope.depth + 1)
        for message in messages:
            operator, opset = _qualified(message.text(7), message.text(4)), scope.opsets.get(message.text(7), 1)
            inputs, outputs = scope.renamed(message.texts(1)), scope.renamed(message.texts(2))
            name = scope.prefix + message.text(3) if message.text(3) else next(iter(outputs), "")
            node = OnnxNode(operator, name, inputs, outputs, self._attributes(message.children(5), scope), opset)
            if operator == "Cast" and isinstance(elem_type := node.attributes.get("to"), int):
                self._supported(elem_type)
            function = self._function(message)
            nodes += self._inlined(function, node, scope) if function else [node]
        return nodes

    def _inlined(self, function: Message, call: OnnxNode, outer: _FunctionScope) -> list[OnnxNode]:
        arguments = dict(zip(function.texts(4), itertools.chain(call.inputs, itertools.repeat("")), strict=False))
        attributes = self._attributes(function.children(11), outer) | call.attributes
        prefix = f"{function.text(1)}#{next(self._calls)}/"
        scope = _FunctionScope(outer.opsets | _opsets(function, 9), arguments, attributes, prefix, outer.depth)
        results = zip(scope.renamed(function.texts(5)), call.outputs, strict=False)
        nodes = self._nodes(function.children(7), scope)
        return nodes + [OnnxNode("Identity", call.name, [a], [b]) for a, b in results]

    def _attributes(self, messages: list[Message], scope: _FunctionScope) -> dict[str, Any]:
        found = {x.text(1): scope.attributes.get(x.text(21)) if x.text(21) else self._value(x, scope) for x in messages}
        return {name: value for name, value in found.items() if value is not None}

    def _value(self, attribute: Message, scope: _FunctionScope) -> Any:
        match attribute.number(20):
            case 1:
                return (attribute.floats(2) or [0.0])[-1]
            case 2:
                return attribute.number(3)
            case 3:
                return attribute.text(4)
            case 4:
                return self._tensor(attribute.child(5))
            case 5:
                return self._graph(attribute.child(6), scope)
            case 6:
                return attribute.floats(7)
            case 7:
                return attribute.integers(8).tolist()
            case 8:
                return attribute.texts(9)
            case 11:
                return self._tensor(attribute.child(22), sparse=True)
        return None


def refuse_lfs_pointer(data: Any, name: str) -> None:
    if bytes(data[:24]) == b"version https://git-lfs.":
        message = f"{name} is a Git LFS pointer, and not the data that it points to. Fetch that with `git lfs pull`."
        raise invalid(ValueError, message)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise damaged(f"its functions call themselves, or its graphs are nested more than {_DEEPEST} deep")


def _qualified(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def _opsets(message: Message, part: int) -> dict[str, int]:
    versions = {each.text(1): each.number(2) for each in message.children(part)}
    default = versions.get("") or versions.get("ai.onnx")
    return versions | dict.fromkeys(("", "ai.onnx"), default) if default else versions
