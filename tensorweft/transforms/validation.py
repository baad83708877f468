"""Checks of the functions that are passed to transforms."""

from typing import Any

from tensorweft.engine.errors import brief, invalid


def check_callable(fun: object, name: str) -> None:
    """For the `fun` of the transform `name`."""
    if not callable(fun):
        raise invalid(TypeError, f"fun must be a function, but got {brief(fun)}. Write {name}(f)(x).", name)


def check_functions(name: str, **functions: Any) -> None:
    for what, function in functions.items():
        if not callable(function):
            raise invalid(TypeError, f"{what} must be a function, but got {brief(function)}. Write a lambda.", name)
