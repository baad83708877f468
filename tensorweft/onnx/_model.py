"""A loaded model, and the validation of its inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend, Device
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx import (
    _analysis,
    _operators,  # noqa: F401 (it registers them)
)
from tensorweft.onnx._interpreter import ExecutionPlan, constant
from tensorweft.onnx._parse.messages import ModelFile, ReadExternal, ValueInfo
from tensorweft.onnx._registry import on_device
from tensorweft.onnx._types import SMALL_TYPES, dtype_of
from tensorweft.ops._shared.convert import HostData, HostTracer, classify, host_array, realize


class Model:
    """A function from a dict of inputs to a dict of outputs, which `tw.onnx.load` makes.

    The dict may also replace any initializer by name. So ``model(inputs | weights)`` is a function of the weights.
    """

    inputs: dict[str, ValueInfo]
    """The inputs that a call needs."""
    outputs: dict[str, ValueInfo]
    """The outputs that it returns."""
    weights: dict[str, Tensor]
    """The float initializers that can be trained. Each call reads them afresh."""
    metadata: dict[str, str]
    """The file's ``metadata_props``."""
    device: Device
    """Where it runs."""

    def __init__(self, file: ModelFile, backend: Backend, fetch: ReadExternal) -> None:
        graph = file.graph
        self.inputs = {name: info for name, info in file.inputs.items() if name not in graph.initializers}
        self.outputs, self.metadata, self.device, self.weights = file.outputs, file.metadata, backend.device, {}
        self._declared, self._elem_types = dict(file.inputs), file.elem_types
        self._on_host = _analysis.wanted_on_host(file)
        self._constants: dict[str, Any] = {}
        fixed = self._on_host | _analysis.untrainable_names(graph)
        for name, stored in graph.initializers.items():
            dtype = dtype_of(stored.elem_type)
            self._declared.setdefault(name, ValueInfo(dtype, stored.shape))
            is_float = dtype.kind == "f" and stored.elem_type not in SMALL_TYPES
            trains = is_float and bool(stored.shape) and name not in fixed
            on_host = name in self._on_host or not (stored.shape and dtype.kind == "f")
            (self.weights if trains else self._constants)[name] = constant(stored.array(fetch), backend, on_host)
        self._plan = ExecutionPlan(replace(graph, initializers={}), backend, fetch)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {_described(info)}" for name, info in each.items())
            for each in (self.inputs, self.outputs)
        )
        return f"<ONNX model ({inputs}) -> ({outputs}) on {self.device}>"

    def __call__(self, inputs: Mapping[str, Any], /) -> dict[str, Any]:
        """Inputs are tensors, NumPy arrays or lists. Outputs are tensors, or lists of them for sequences."""
        with prefixing_errors("onnx"):
            self._check_names(inputs)
            plan, values = self._plan, dict.fromkeys(self.inputs) | self._constants | self.weights
            values.update((name, self._fed(name, x)) for name, x in inputs.items())
            results = plan.run(values)
            return dict(zip(plan.outputs, map(_detached, on_device(results, plan.backend)), strict=True))

    def _check_names(self, inputs: Mapping[str, Any]) -> None:
        if not isinstance(inputs, Mapping):
            message = f"a model takes a dict, but got {type(inputs).__name__}. Pass one with {list(self.inputs)}."
            raise invalid(TypeError, message)
        missing = [name for name, info in self.inputs.items() if name not in inputs and not info.optional]
        unknown = [name for name in inputs if name not in self._declared]
        if extra := self.weights.keys() - self._declared.keys():
            raise invalid(ValueError, f"weights holds {brief(sorted(extra))}, which the model lacks. Rename them.")
        if missing or unknown:
            problems = [f"{brief(unknown)} are neither inputs nor initializers"] * bool(unknown)
            problems += [f"the inputs {missing} are missing"] * bool(missing)
            raise invalid(ValueError, f"{', and '.join(problems)}. Pass {list(self.inputs)}.")

    def _fed(self, name: str, x: Any) -> Any:
        info = self._declared[name]
        if x is None and info.optional:
            return None
        if not info.sequence:
            return self._checked(name, x, info)
        if not isinstance(x, list | tuple):
            raise invalid(TypeError, f"input {name!r} is a sequence, but got {brief(x)}. Pass a list of tensors.")
        return [self._checked(name, each, info._replace(shape=None)) for each in x]

    def _checked(self, name: str, x: Any, info: ValueInfo) -> Any:
        label, backend, small = f"input {name!r}", self._plan.backend, SMALL_TYPES.get(self._elem_types.get(name, 0))
        if small and isinstance(x, np.ndarray | np.generic) and x.dtype.name == small.name:
            x = x.astype(small.holder._stored)
        source = classify(x, label)
        given, wanted = source.dtype, info.dtype or source.dtype
        like = x._like.data if isinstance(x, HostTracer) else x
        if isinstance(like, list | tuple | range | int | float) and not isinstance(like, np.generic):
            fits = given.kind in {"b": "b", "i": "biu", "u": "biu"}.get(wanted.kind, "biuf") or not np.size(x)
        else:
            fits = (given.kind == "f") == (wanted.kind == "f") and tw.can_cast(given, wanted)
        if not fits:
            raise invalid(TypeError, f"{label} must be {wanted}, but is {given}. Convert it with astype.")
        if isinstance(source, HostData):
            value: Any = host_array(source, label, wanted)
            value = constant(value, backend, name in self._on_host)
        elif isinstance(source, HostTracer) or source is not x or source._value.backend is backend:
            value = tw.asarray(realize(source, label, wanted, backend), device=backend.device)
        else:
            message = f"{label} is on {source.device}, but the model is on {self.device}."
            raise invalid(ValueError, f"{message} Move it with to_device({str(backend.device)!r}).")
        shape = info.shape
        if shape is not None and (
            len(shape) != value.ndim or any(type(a) is int and a != b for a, b in zip(shape, value.shape, strict=True))
        ):
            raise invalid(ValueError, f"{label} must have shape {shape}, but has {value.shape}. Reshape it.")
        return value


def _described(info: ValueInfo) -> str:
    lengths = "..." if info.shape is None else ", ".join("?" if each is None else str(each) for each in info.shape)
    return f"{'optional ' * info.optional}{'list of ' * info.sequence}{info.dtype or ''}[{lengths}]"


def _detached(result: Any) -> Any:
    """A new tensor for a result, so that a write to it reaches no input or weight."""
    if isinstance(result, list):
        return list(map(_detached, result))
    return None if result is None else result._snapshot()
