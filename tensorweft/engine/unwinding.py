"""Clean-up that Ctrl-C cannot skip.

Python takes Ctrl-C on entering a function, on return from one written in C, and at the end of a loop's body. So a
change must be made inside the `try`, and undone by the first call in the `finally`. An ``__exit__`` that is written in
Python can be interrupted before its first line.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from operator import methodcaller
from typing import Any, TypeVar

_Setting = TypeVar("_Setting")
_Result = TypeVar("_Result")

UNFREED: list[Any] = []
"""What the links of a chain have let go of. See `free_links`."""
_is_freeing = False


def call_with(variable: ContextVar[_Setting], value: _Setting, function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` while `variable` has `value`."""
    before = variable.get()
    try:
        variable.set(value)
        return function(*args)
    finally:
        variable.set(before)


def call_holding(locks: Iterable[Any], function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` with all of `locks`, taken in an order that every thread agrees on."""
    taken: list[Any] = []
    releases = map(methodcaller("release"), taken)  # both loops run in C
    try:
        taken.extend(filter(methodcaller("acquire"), sorted(locks, key=id)))
        return function(*args)
    finally:
        list(releases)


def free_links() -> None:
    """Empty `UNFREED` in a loop. CPython alone frees a chain by recursion, which overflows a browser's stack."""
    global _is_freeing
    while UNFREED and not _is_freeing:
        try:
            _is_freeing = True
            UNFREED.clear()
        finally:
            _is_freeing = False
