"""Errors that read ``op: the rule, with the actual values. The remedy.``"""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

E = TypeVar("E", bound=Exception)

SCOPE: ContextVar[str] = ContextVar("tensorweft_scope", default="")
"""The open name scopes, each followed by a slash."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class UnknownValueError(TypeError):
    """Python needs the elements of a tensor, but a transform such as jit runs without them."""


def invalid(kind: type[E], message: str, op_name: str | None = None) -> E:
    """Make an error of a built-in type, whose message will start with the name of the op that the user called."""
    error = kind(message)
    error.__dict__["_unprefixed"] = message
    if op_name:
        prefix_error(error, op_name)
    return error


def prefix_error(error: Exception, op_name: str, again: bool = True) -> None:
    """Put `op_name` in front of the message, if `invalid` made the error.

    It replaces an earlier prefix, unless `again` is false. So the outermost op has the last word.
    """
    message = error.__dict__.get("_unprefixed")
    if message is not None and (again or str(error) == message):
        # Not `args`: NumPy's AxisError keeps its message elsewhere.
        type(error).__init__(error, text := f"{SCOPE.get()}{op_name}: {message}")
        if isinstance(error, OSError):  # which takes its message in __new__
            error.args = (text,)


@contextlib.contextmanager
def prefixing_errors(name: str) -> Iterator[None]:
    """Put `name` in front of the errors from a block, as `op` does for a whole function.

    A transform cannot be an `op`, because errors in the user's function must keep the name of their own op.
    """
    try:
        yield
    except Exception as error:
        prefix_error(error, name)
        raise


def brief(thing: object) -> str:
    """A repr short enough for a message."""
    try:
        text = repr(thing)
    except RecursionError:
        return f"a deeply nested {type(thing).__name__}"
    return text if len(text) <= 60 else text[:57] + "..."


def user_stacklevel() -> int:
    """The `stacklevel` at which the caller's warning points to the first line outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level


def user_line() -> str:
    """The file and line of the nearest caller outside this package and NumPy."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("tensorweft", "numpy"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
