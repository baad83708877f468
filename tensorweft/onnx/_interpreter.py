"""Runs a graph node by node. A node whose inputs are small and on the host is folded there, so shapes need no read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import HALVES
from tensorweft.engine.errors import UnknownValueError, invalid
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.profiling.profile import PROFILES
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Untraced
from tensorweft.onnx import _precision as precision
from tensorweft.onnx._analysis import IGNORED_ATTRIBUTES
from tensorweft.onnx._fusion import fuse
from tensorweft.onnx._parse.messages import FileTensor, OnnxGraph, OnnxNode, ReadExternal
from tensorweft.onnx._registry import OPERATORS, Body, Operator, Role, Upcast, numbers, on_device
from tensorweft.ops._shared.convert import placed

MAX_FOLDED_SIZE = 1024  # elements
_ERROR_TYPES = UnknownValueError, NotImplementedError, IndexError, OverflowError, TypeError, MemoryError, RuntimeError


class PlannedNode(NamedTuple):
    label: str
    entry: Operator
    inputs: list[str]
    roles: list[Role]
    outputs: list[str]
    attributes: dict[str, Any]
    subgraphs: dict[str, "ExecutionPlan"]
    rounds: bool
    """Whether its 16-bit results are rounded at once, unless its first input is `Upcast`."""
    last_uses: list[str]
    """The values that no later node uses."""


def constant(array: NDArray[Any], backend: Backend, on_host: bool = True) -> Any:
    """A copy of `array`, which may be a view of the file: on the host if wanted there and small, else on the device."""
    return array.copy() if on_host and array.size <= MAX_FOLDED_SIZE else placed(array, backend, copy=True)


class ExecutionPlan:
    """A graph that is ready to run. `is_unfused` marks the subgraph that a fused node falls back on."""

    def __init__(self, graph: OnnxGraph, backend: Backend, fetch: ReadExternal, is_unfused: bool = False) -> None:
        self.backend, self.inputs, self.outputs = backend, graph.inputs, graph.outputs
        self.captures, self.is_unfused, self.rounded = graph.captures(), is_unfused, precision.rounded_at_once(graph)
        self.constants = {name: constant(each.array(fetch), backend) for name, each in graph.initializers.items()}
        for node in graph.nodes:
            if node.operator == "Constant":
                (array,) = _run(self._step(node, fetch), {}, backend)
                self.constants[node.outputs[0]] = constant(array, backend)
        graph = replace(graph, nodes=[node for node in graph.nodes if node.operator != "Constant"])
        if not is_unfused:
            fuse(graph)
        self.steps = [self._step(node, fetch) for node in graph.nodes]
        last = {name: i for i, node in enumerate(graph.nodes) for name in (*node.outputs, *node.reads)}
        for name in last.keys() - {*self.outputs}:
            self.steps[last[name]].last_uses.append(name)

    def __deepcopy__(self, memo: object) -> "ExecutionPlan":
        return self

    def _step(self, node: OnnxNode, fetch: ReadExternal) -> PlannedNode:
        entry, subgraphs = OPERATORS[node.operator], {}
        extras = {"opset": node.opset, "backend": self.backend, "declared_outputs": len(node.outputs)}
        extras["outputs"] = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
        attributes = {name: each for name, each in extras.items() if name in entry.parameters}
        for name, each in node.attributes.items():
            if isinstance(each, OnnxGraph):
                subgraphs[name] = ExecutionPlan(each, self.backend, fetch, is_unfused=name == "unfused")
            elif name not in IGNORED_ATTRIBUTES:
                attributes[name] = each.array(fetch).copy() if isinstance(each, FileTensor) else each
        inputs = list(node.inputs)
        while inputs and not inputs[-1] and not entry.variadic:
            inputs.pop()
        roles = list(map(entry.role, range(len(inputs))))
        label, rounds = f"{node.name!r} ({node.operator})", not self.rounded.isdisjoint(node.outputs)
        return PlannedNode(label, entry, inputs, roles, node.outputs, attributes, subgraphs, rounds, [])

    def run(self, values: dict[str, Any]) -> list[Any]:
        """Run on the inputs in `values`. That dict is changed: each value is dropped after its last use."""
        values |= self.constants
        for step in self.steps:
            values.update(zip(step.outputs, _run(step, values, self.backend), strict=False))
            for name in step.last_uses:
                values.pop(name, None)
        return [values[name] if self.is_unfused else precision.rounded(values[name]) for name in self.outputs]

    def within(self, outer: dict[str, Any]) -> Body:
        def body(*arguments: Any) -> list[Any]:
            captured = {name: outer[name] for name in self.captures}
            return self.run(captured | dict(zip(self.inputs, arguments, strict=True)))

        return body


def _run(step: PlannedNode, values: dict[str, Any], backend: Backend) -> Sequence[Any]:
    given: list[Any] = [values[name] if name else None for name in step.inputs]
    try:
        arguments, folds = list(given), step.entry.folds and "tensor" in step.roles
        for i, (role, x) in enumerate(zip(step.roles, map(precision.unwrapped, given), strict=True)):
            if x is not None and role == "static":
                arguments[i] = numbers(x, step.entry.parameter(i))
            elif x is not None:
                folds = folds and type(x) is np.ndarray and x.size <= MAX_FOLDED_SIZE
        if folds:
            return _folded(step, arguments)
        return _call(step, arguments, {name: each.within(values) for name, each in step.subgraphs.items()}, backend)
    except Warning:
        raise
    except Exception as error:
        kind = next((each for each in _ERROR_TYPES if isinstance(error, each)), ValueError)
        inputs = ", ".join(f"{x.dtype} {x.shape}" if hasattr(x, "shape") else type(x).__name__ for x in given)
        message = f"node {step.label} failed on [{inputs}]: {error}"
        raise invalid(kind, message) from error


def _folded(step: PlannedNode, given: list[Any]) -> list[Any]:
    def fetched(x: Any) -> Any:
        if type(x) is Upcast:
            return Upcast(fetched(x.array), x.dtype)
        return host.fetch(x._current().concrete()) if isinstance(x, Tensor) else x

    def fold() -> list[Any]:
        with Untraced():
            return list(map(fetched, _call(step, given, {}, find_backend("cpu"))))

    return call_with(PROFILES, (), fold)


def _call(step: PlannedNode, given: list[Any], subgraphs: dict[str, Body], backend: Backend) -> Sequence[Any]:
    entry, dtypes, upcasts = step.entry, list(map(precision.declared_dtype, given)), False
    rounds = step.rounds and type(given[0]) is not Upcast
    if not HALVES.isdisjoint(dtypes):
        upcasts = entry.upcast or (entry.selects and not rounds and Upcast in map(type, given))
        given = list(map(precision.unwrapped if upcasts else precision.rounded, given))
    arguments = [on_device(x, backend) if role == "tensor" else x for role, x in zip(step.roles, given, strict=True)]
    results = entry.function(
        *(precision.upcast_operands(entry, arguments) if upcasts else arguments), **step.attributes, **subgraphs
    )
    results = results if type(results) is tuple else (results,)
    if missing := next(filter(None, step.outputs[len(results) :]), ""):
        raise invalid(NotImplementedError, f"it gives {len(results)} outputs. Export the model without {missing!r}.")
    results = precision.with_declared_dtypes(entry, results, dtypes) if upcasts else results
    return list(map(precision.rounded, results)) if rounds else results
