"""The wrapper around every public function."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine.errors import sign

P = ParamSpec("P")
R = TypeVar("R")

OVERRIDES: dict[type, Callable[..., Any]] = {}
"""Argument type -> ``handler(op, *args, **kwargs)``, which takes over every op that is given such an argument."""


def op(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` an op: other array types can override it, and errors from inside it carry its name."""
    name = function.__name__

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            if OVERRIDES and (handler := _override(*args, *kwargs.values())):
                result: R = handler(wrapper, *args, **kwargs)
                return result
            return function(*args, **kwargs)
        except Exception as error:
            sign(error, name)
            raise

    return wrapper


def _override(*arguments: object) -> Callable[..., Any] | None:
    for argument in arguments:
        for each in argument if isinstance(argument, list | tuple) else (argument,):
            if type(each) in OVERRIDES:
                return OVERRIDES[type(each)]
    return None
