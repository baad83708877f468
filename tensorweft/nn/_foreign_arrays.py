"""Refuses another library's array in place of a weight or a buffer, where it would be neither trained nor saved."""

import numbers
from collections.abc import Iterator, Set
from typing import Any, NoReturn

import numpy as np

from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.weights import QuantizedWeight
from tensorweft.transforms.modules.unregistered import is_builtin_layer
from tensorweft.transforms.pytree.nodes import CompositeTensor, holds_only_scalars

_WEIGHTS = Tensor, QuantizedWeight, CompositeTensor


def check_replacement(module: Any, name: str, value: Any) -> None:
    """Check ``module.name = value``. An array or a number is allowed as a static attribute, but not as a weight."""
    if value is None or isinstance(value, _WEIGHTS):
        return
    old = vars(module).get(name, ...)
    is_weight = name in ("weight", "bias") and (old is None or isinstance(old, _WEIGHTS)) and is_builtin_layer(module)
    if is_weight or (name in module._buffers and name not in module._unsaved):
        if _is_foreign_array(value) or isinstance(value, numbers.Number):
            _refuse(module, name, value)
    elif name not in module._late and isinstance(old, (*_WEIGHTS, dict, list, tuple)):
        _check(module, name, value, weight_paths(name, old))


def check_containers(module: Any) -> None:
    """Check what has been put into a module's lists and dicts since they were assigned."""
    for name, value in vars(module).items():
        if (
            type(value) is list
            and not holds_only_scalars(value)
            and any(type(x) is Tensor and x.dtype.kind == "f" for x in value)
        ):
            _check(module, name, value, {f"{name}.{i}" for i, x in enumerate(value) if hasattr(x, "shape")})
    if listed := module._listed:
        for name in {each.partition(".")[0] for each in listed}:
            _check(module, name, vars(module).get(name), listed)


def weight_paths(name: str, value: Any) -> frozenset[str]:
    return frozenset(key for key, x in _nested_items(name, value) if isinstance(x, _WEIGHTS))


def _check(module: Any, name: str, value: Any, weights: Set[str]) -> None:
    for key, x in _nested_items(name, value) if weights else ():
        if key in weights and _is_foreign_array(x):
            _refuse(module, key, x)


def _nested_items(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, dict | list | tuple) and not isinstance(value, QuantizedWeight):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if type(each) not in (int, float, str):
                yield from _nested_items(f"{name}.{key}", each)


def _is_foreign_array(obj: Any) -> bool:
    """Whether it is an array other than a tensor, or nested lists of numbers."""
    if isinstance(obj, list | tuple):
        return bool(obj) and all(isinstance(x, numbers.Number) or _is_foreign_array(x) for x in obj)
    is_array = hasattr(type(obj), "__array__") or hasattr(type(obj), "__dlpack__")
    return is_array and not isinstance(obj, (*_WEIGHTS, np.generic))


def _refuse(module: Any, name: str, value: Any) -> NoReturn:
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    message = f"{name!r} is a weight or a buffer, but was given a {kind}, which would be neither trained nor saved."
    remedy = (
        "Convert it with tw.array, or write it into the tensor with [...] =. For a setting, del the attribute first."
    )
    raise invalid(TypeError, f"{message} {remedy}", type(module).__name__)
