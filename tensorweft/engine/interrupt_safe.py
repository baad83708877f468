"""Clean-up that Ctrl-C cannot skip.

Python takes Ctrl-C on entering a function, on return from one written in C, and at the end of a loop's body. So a
change must be made inside the `try`, and undone by the first call in the `finally`. An ``__exit__`` that is written in
Python can be interrupted before its first line, and Python 3.14 takes Ctrl-C between any ``__enter__`` and its block.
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
    """Call `function` with all of `locks`, taken in an order that every thread agrees on."""
    taken: list[Any] = []
    releases = map(methodcaller("release"), taken)  # both loops run in C
    try:
        taken.extend(filter(methodcaller("acquire"), sorted(locks, key=id)))
        return function(*args)
    finally:
        list(releases)
