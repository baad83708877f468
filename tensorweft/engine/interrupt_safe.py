"""Clean-up that Ctrl-C cannot skip, where a ``with`` block would not be safe.

Python raises KeyboardInterrupt on entering a function, on return from one written in C, and at the end of a loop's
body. So a change must be made inside the `try`, and undone by the first call in the `finally`. A ``with`` block cannot
do that: an ``__exit__`` written in Python can be interrupted before its first line, and Python 3.14 can be interrupted
between any ``__enter__`` and its block.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from operator import methodcaller
from typing import Any, TypeVar

_Setting = TypeVar("_Setting")
_Result = TypeVar("_Result")


def call_with(variable: ContextVar[_Setting], value: _Setting, function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` while `variable` has `value`."""
    before = variable.get()
    try:
        variable.set(value)
        return function(*args)
    finally:
        variable.set(before)


def call_with_locks(locks: Iterable[Any], function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` while holding all of `locks`, which every thread takes in the same order."""
    taken: list[Any] = []
    releases = map(methodcaller("release"), taken)  # both loops run in C
    try:
        taken.extend(filter(methodcaller("acquire"), sorted(locks, key=id)))
        return function(*args)
    finally:
        list(releases)
