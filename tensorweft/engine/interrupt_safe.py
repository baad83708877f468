"""Clean-up that Ctrl-C cannot skip.

Python takes Ctrl-C on entering a function, on return from one written in C, and at the end of a loop's body. So a
change must be made inside the `try`, and undone by the first call in the `finally`. An ``__exit__`` that is written in
Python can be interrupted before its first line, and Python 3.14 takes Ctrl-C between any ``__enter__`` and its block.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import repeat
from operator import attrgetter, methodcaller
from typing import Any, TypeVar

from tensorweft.engine.backends.value import Storage

_Setting = TypeVar("_Setting")
_Result = TypeVar("_Result")

_extra_owners = attrgetter("_extra_owners")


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


def call_with_one_owner_less(storages: Iterable[Storage], function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` while each of `storages` counts one owner less: a cell that is about to get another Value."""
    lent: list[Storage] = []
    restores = map(setattr, lent, repeat("_extra_owners"), map((1).__add__, map(_extra_owners, lent)))
    try:
        for storage in storages:
            lent += [storage]  # with no call, so that no signal comes between the two
            storage._extra_owners -= 1
        return function(*args)
    finally:
        list(restores)
