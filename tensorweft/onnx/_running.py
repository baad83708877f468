"""The interpreter. A node whose inputs are small and all on the host is folded there, so shapes need no read-back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import host
from tensorweft.engine.backend import Backend
from tensorweft.engine.devices import find_backend
from tensorweft.engine.errors import UnknownValueError, invalid
from tensorweft.engine.interpreter import Untraced
from tensorweft.engine.profile import PROFILES
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.unwinding import call_with
from tensorweft.onnx._analysis import IGNORED
from tensorweft.onnx._fusion import fuse
from tensorweft.onnx._reading import Fetch, Graph, Node, Stored
from tensorweft.onnx._registry import OPERATORS, Body, Operator, Role, numbers, on_device, widened
from tensorweft.ops.convert import cast, placed

SMALL = 1024  # elements
_KINDS = UnknownValueError, NotImplementedError, IndexError, TypeError, MemoryError, RuntimeError, Exception


class Step(NamedTuple):
    label: str
    entry: Operator
    inputs: list[str]
    roles: list[Role]
    outputs: list[str]
    attributes: dict[str, Any]
    bodies: dict[str, "Program"]
    finished: list[str]
    """The values that nothing after this step uses."""


def constant(array: NDArray[Any], backend: Backend, on_host: bool = True) -> Any:
    """A copy, for `array` may lie in the file."""
    return array.copy() if on_host and array.size <= SMALL else placed(array, backend, copy=True)


class Program:
    """A graph that is ready to run."""

    def __init__(self, graph: Graph, backend: Backend, fetch: Fetch, fuses: bool = True) -> None:
        self.backend, self.inputs, self.outputs = backend, graph.inputs, graph.outputs
        self.free = graph.free()
        self.constants = {name: constant(each.array(fetch), backend) for name, each in graph.initializers.items()}
        for node in graph.nodes:
            if node.operator == "Constant":
                (array,) = _run(self._step(node, fetch), {}, backend)
                self.constants[node.outputs[0]] = constant(array, backend)
        graph = replace(graph, nodes=[node for node in graph.nodes if node.operator != "Constant"])
        if fuses:
            fuse(graph)
        self.steps = [self._step(node, fetch) for node in graph.nodes]
        last = {name: i for i, node in enumerate(graph.nodes) for name in (*node.outputs, *node.reads)}
        for name in last.keys() - {*self.outputs, ""}:
            self.steps[last[name]].finished.append(name)

    def __deepcopy__(self, memo: object) -> "Program":
        return self

    def _step(self, node: Node, fetch: Fetch) -> Step:
        entry, bodies = OPERATORS[node.operator], {}
        extras = {"opset": node.opset, "backend": self.backend}
        extras["outputs"] = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
        attributes = {name: each for name, each in extras.items() if name in entry.parameters}
        for name, each in node.attributes.items():
            if isinstance(each, Graph):
                bodies[name] = Program(each, self.backend, fetch, fuses=name != "unfused")
            elif name not in IGNORED:
                attributes[name] = each.array(fetch).copy() if isinstance(each, Stored) else each
        inputs = list(node.inputs)
        while inputs and not inputs[-1] and not entry.variadic:
            inputs.pop()
        roles = list(map(entry.role, range(len(inputs))))
        return Step(f"{node.name!r} ({node.operator})", entry, inputs, roles, node.outputs, attributes, bodies, [])

    def run(self, values: dict[str, Any]) -> list[Any]:
        """It takes `values` over, and drops each after its last use."""
        values |= self.constants
        for step in self.steps:
            values.update(zip(step.outputs, _run(step, values, self.backend), strict=False))
            for name in step.finished:
                values.pop(name, None)
        return [values[name] for name in self.outputs]

    def within(self, outer: dict[str, Any]) -> Body:
        def body(*arguments: Any) -> list[Any]:
            return self.run({name: outer[name] for name in self.free} | dict(zip(self.inputs, arguments, strict=True)))

        return body


def _run(step: Step, values: dict[str, Any], backend: Backend) -> Sequence[Any]:
    given: list[Any] = [values[name] if name else None for name in step.inputs]
    try:
        arguments, folds = list(given), step.entry.folds and "tensor" in step.roles
        for i, (role, x) in enumerate(zip(step.roles, given, strict=True)):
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
        kind = next(each for each in _KINDS if isinstance(error, each))
        inputs = ", ".join(f"{x.dtype} {x.shape}" if hasattr(x, "shape") else type(x).__name__ for x in given)
        message = f"node {step.label} failed on [{inputs}]: {error}"
        raise invalid(ValueError if kind is Exception else kind, message) from error


def _folded(step: Step, given: list[Any]) -> list[Any]:
    def fold() -> list[Any]:
        with Untraced():
            results = _call(step, given, {}, find_backend("cpu"))
            return [host.fetch(x._current().concrete()) if isinstance(x, Tensor) else x for x in results]

    return call_with(PROFILES, (), fold)


def _call(step: Step, given: list[Any], bodies: dict[str, Body], backend: Backend) -> Sequence[Any]:
    entry = step.entry
    arguments = [on_device(x, backend) if role == "tensor" else x for role, x in zip(step.roles, given, strict=True)]
    operands = [widened(x) if isinstance(x, Tensor) else x for x in arguments] if entry.wide else arguments
    results = entry.function(*operands, **step.attributes, **bodies)
    results = results if type(results) is tuple else (results,)
    for i, name in enumerate(step.outputs):
        if name and (i >= len(results) or results[i] is ...):
            raise invalid(NotImplementedError, f"its output {i} is not supported. Export the model without {name!r}.")
    if entry.wide:
        return [cast(x, arguments[0].dtype) if x is not ... and x.dtype.kind == "f" else x for x in results]
    return results
