"""The interpreter. A node whose inputs are small and all on the host is folded there, so shapes need no read-back."""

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
from tensorweft.onnx._analysis import IGNORED
from tensorweft.onnx._fusion import fuse
from tensorweft.onnx._parse.messages import Fetch, Graph, Node, Stored
from tensorweft.onnx._registry import OPERATORS, Body, Operator, Role, Wide, numbers, on_device
from tensorweft.ops._shared.convert import placed

SMALL = 1024  # elements
_KINDS = UnknownValueError, NotImplementedError, IndexError, OverflowError, TypeError, MemoryError, RuntimeError


class Step(NamedTuple):
    label: str
    entry: Operator
    inputs: list[str]
    roles: list[Role]
    outputs: list[str]
    attributes: dict[str, Any]
    bodies: dict[str, "Program"]
    rounds: bool
    """Whether its 16-bit results are wide only if its first operand is."""
    finished: list[str]
    """The values that nothing after this step uses."""


def constant(array: NDArray[Any], backend: Backend, on_host: bool = True) -> Any:
    """A copy, for `array` may lie in the file."""
    return array.copy() if on_host and array.size <= SMALL else placed(array, backend, copy=True)


class Program:
    """A graph that is ready to run. One that `is_part` stands in for a fused node of another."""

    def __init__(self, graph: Graph, backend: Backend, fetch: Fetch, is_part: bool = False) -> None:
        self.backend, self.inputs, self.outputs = backend, graph.inputs, graph.outputs
        self.free, self.is_part, self.rounded = graph.free(), is_part, precision.rounded_at_once(graph)
        self.constants = {name: constant(each.array(fetch), backend) for name, each in graph.initializers.items()}
        for node in graph.nodes:
            if node.operator == "Constant":
                (array,) = _run(self._step(node, fetch), {}, backend)
                self.constants[node.outputs[0]] = constant(array, backend)
        graph = replace(graph, nodes=[node for node in graph.nodes if node.operator != "Constant"])
        if not is_part:
            fuse(graph)
        self.steps = [self._step(node, fetch) for node in graph.nodes]
        last = {name: i for i, node in enumerate(graph.nodes) for name in (*node.outputs, *node.reads)}
        for name in last.keys() - {*self.outputs}:
            self.steps[last[name]].finished.append(name)

    def __deepcopy__(self, memo: object) -> "Program":
        return self

    def _step(self, node: Node, fetch: Fetch) -> Step:
        entry, bodies = OPERATORS[node.operator], {}
        extras = {"opset": node.opset, "backend": self.backend, "slots": len(node.outputs)}
        extras["outputs"] = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
        attributes = {name: each for name, each in extras.items() if name in entry.parameters}
        for name, each in node.attributes.items():
            if isinstance(each, Graph):
                bodies[name] = Program(each, self.backend, fetch, is_part=name == "unfused")
            elif name not in IGNORED:
                attributes[name] = each.array(fetch).copy() if isinstance(each, Stored) else each
        inputs = list(node.inputs)
        while inputs and not inputs[-1] and not entry.variadic:
            inputs.pop()
        roles = list(map(entry.role, range(len(inputs))))
        label, rounds = f"{node.name!r} ({node.operator})", not self.rounded.isdisjoint(node.outputs)
        return Step(label, entry, inputs, roles, node.outputs, attributes, bodies, rounds, [])

    def run(self, values: dict[str, Any]) -> list[Any]:
        """It takes `values` over, and drops each after its last use."""
        values |= self.constants
        for step in self.steps:
            values.update(zip(step.outputs, _run(step, values, self.backend), strict=False))
            for name in step.finished:
                values.pop(name, None)
        return [values[name] if self.is_part else precision.rounded(values[name]) for name in self.outputs]

    def within(self, outer: dict[str, Any]) -> Body:
        def body(*arguments: Any) -> list[Any]:
            return self.run({name: outer[name] for name in self.free} | dict(zip(self.inputs, arguments, strict=True)))

        return body


def _run(step: Step, values: dict[str, Any], backend: Backend) -> Sequence[Any]:
    given: list[Any] = [values[name] if name else None for name in step.inputs]
    try:
        arguments, folds = list(given), step.entry.folds and "tensor" in step.roles
        for i, (role, x) in enumerate(zip(step.roles, map(precision.held, given), strict=True)):
            if x is not None and role == "known":
                arguments[i] = numbers(x, step.entry.parameter(i))
            elif x is not None:
                folds = folds and type(x) is np.ndarray and x.size <= SMALL
        if folds:
            return _folded(step, arguments)
        return _call(step, arguments, {name: each.within(values) for name, each in step.bodies.items()}, backend)
    except Warning:
        raise
    except Exception as error:
        kind = next((each for each in _KINDS if isinstance(error, each)), ValueError)
        inputs = ", ".join(f"{x.dtype} {x.shape}" if hasattr(x, "shape") else type(x).__name__ for x in given)
        message = f"node {step.label} failed on [{inputs}]: {error}"
        raise invalid(kind, message) from error


def _folded(step: Step, given: list[Any]) -> list[Any]:
    def fetched(x: Any) -> Any:
        if type(x) is Wide:
            return Wide(fetched(x.array), x.dtype)
        return host.fetch(x._current().concrete()) if isinstance(x, Tensor) else x

    def fold() -> list[Any]:
        with Untraced():
            return list(map(fetched, _call(step, given, {}, find_backend("cpu"))))

    return call_with(PROFILES, (), fold)


def _call(step: Step, given: list[Any], bodies: dict[str, Body], backend: Backend) -> Sequence[Any]:
    entry, dtypes, widens = step.entry, list(map(precision.declared, given)), False
    rounds = step.rounds and type(given[0]) is not Wide
    if not HALVES.isdisjoint(dtypes):
        widens = entry.wide or (entry.exact and not rounds and Wide in map(type, given))
        given = list(map(precision.held if widens else precision.rounded, given))
    arguments = [on_device(x, backend) if role == "tensor" else x for role, x in zip(step.roles, given, strict=True)]
    results = entry.function(
        *(precision.operands(entry, arguments) if widens else arguments), **step.attributes, **bodies
    )
    results = results if type(results) is tuple else (results,)
    if missing := next(filter(None, step.outputs[len(results) :]), ""):
        raise invalid(NotImplementedError, f"it gives {len(results)} outputs. Export the model without {missing!r}.")
    results = precision.typed(entry, results, dtypes) if widens else results
    return list(map(precision.rounded, results)) if rounds else results
