"""Composites: formulas of several ops, which a backend may run as one compiled program even in eager mode."""

import functools
import importlib
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import Table
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared.convert import HostData, realize

P = ParamSpec("P")
R = TypeVar("R", bound=Tensor | tuple[Tensor, ...])

_NUMBERS = (int, float, np.floating)
_PLAIN = (*_NUMBERS, str, tuple, frozenset)


def composite(formula: Callable[P, R]) -> Callable[P, R]:
    """Let a backend run `formula`, a pure function, as one program, and its gradient as another.

    Its positional arguments are inputs: a tensor, and then tensors, None or numbers. A number may arrive as a 0-d
    tensor of the first one's working dtype, so that a new value compiles nothing. Its keywords are attributes: it is
    traced once for each set of them and of the inputs' shapes and dtypes.

    Under `jit`, on other backends, and for arguments of other types, the formula is simply called.
    """

    @functools.wraps(formula)
    def wrapper(*inputs: Any, **attrs: Any) -> Any:
        if inputs[0]._value.backend._composites is None or TRACE.get():
            return formula(*inputs, **attrs)
        return _call_compiled(formula, inputs, attrs)

    return wrapper


def _call_compiled(formula: Callable[..., Any], inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    first = inputs[0]._value
    backend, xs = first.backend, []
    key: list[Hashable] = [formula, Table.changes]
    for each in inputs:
        if isinstance(each, _NUMBERS):
            dtype = working_dtype(first.dtype)
            each = realize(HostData(each, dtype), "a number", dtype, backend, operand=True)
        if each is None:
            key.append(None)
        elif type(each) is Tensor and (value := each._value).backend is backend and value.dtype in backend.dtypes:
            key.append((value.shape, value.dtype))
            xs.append(each)
        else:
            return formula(*inputs, **attrs)
    for name, each in attrs.items():
        if type(each) is FunctionType and not (each.__closure__ or each.__defaults__):
            each = each.__code__  # a lambda is a new object at each call
        elif not isinstance(each, _PLAIN):
            return formula(*inputs, **attrs)
        key += name, each
    if (compiled := backend._composites.get(found := tuple(key))) is None:
        # The transforms are a layer above the ops, and load on first use.
        staging = importlib.import_module("tensorweft.transforms.staging.composite")
        is_given = [each is not None for each in inputs]
        compiled = backend._composites.keep(found, staging.traced(functools.partial(formula, **attrs), xs, is_given))
    return compiled(xs)
