"""Errors about the elements of a tensor, such as an index out of range, which may be raised long after the op.

On a GPU they are raised at the next read, and under jit when the graph runs. So the op describes the error in advance,
with its own name and the user's line.
"""

import os
import sys
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tensorweft.engine.errors import SCOPE, invalid
from tensorweft.engine.op import op

_LIBRARIES = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep
_OPS = os.path.join(_LIBRARIES[0], "ops", "")
_OP = op(len).__code__
_NOT_OP_NAMES = ("_override", "wrapper")  # what `op` may call first: another array type's handler, or a decorator

IS_IN_REPR = ContextVar("tensorweft_is_in_repr", default=False)
"""Debuggers, loggers and asyncio call `repr` and swallow its errors. So an error raised there stays pending."""


class Failure(NamedTuple):
    """An error that has yet to happen. In `message`, ``{value}`` stands for the element at fault."""

    kind: type[Exception]
    message: str
    op_name: str = ""
    file: str = ""
    line: int = 0

    def error(self, value: object, is_late: bool = False) -> Exception:
        """The exception to raise. `is_late` says that other work may have run since the op.

        If the op is known, the error keeps its name. The ops that it passes through only happened to read.
        """
        message = self.message.replace("{value}", str(value))
        if not self.file:
            return invalid(self.kind, message)
        place = f"The call is at {self.file}:{self.line}."
        if is_late:
            return self.kind(f"{self.op_name}{message} {place} Results that were computed since then may be wrong.")
        error = self.kind(f"{self.op_name}{message}")
        error.add_note(place)  # under jit the traceback does not show it
        return error

    def __str__(self) -> str:
        return f"{self.op_name}{self.kind.__name__}"


def failure_at_caller(kind: type[Exception], message: str) -> Failure:
    """A Failure that names the op which the user has called, and the line of that call."""
    frame, name = sys._getframe(2), None
    code = frame.f_code
    while caller := frame.f_back:
        if caller.f_code is _OP:
            name = code.co_name
            if name in _NOT_OP_NAMES:
                name = caller.f_locals["name"]  # too slow to do for every op
        elif not code.co_filename.startswith(_LIBRARIES):
            break
        frame, code = caller, caller.f_code
    op_name = f"{SCOPE.get()}{name}: " if name else SCOPE.get() + _unwrapped_op()
    return Failure(kind, message, op_name, code.co_filename, frame.f_lineno)


def _unwrapped_op() -> str:
    """The start of the message, for an op that `tw.graph` has called without its `@op` wrapper."""
    frame, name = sys._getframe(2), ""
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        if frame.f_code.co_filename.startswith(_OPS) and hasattr(
            frame.f_globals.get(frame.f_code.co_name), "__wrapped__"
        ):
            name = f"{frame.f_code.co_name}: "
        frame = frame.f_back
    return name
