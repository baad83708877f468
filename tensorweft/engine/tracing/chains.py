"""Freeing a long chain of objects, such as a tape, in a loop. CPython would recurse, and overflow a browser's stack.

A finalizer that runs bytecode swallows a Ctrl-C that comes meanwhile. So this one is made of callables and iterators
that are written in C. It does this::

    _unfreed.append(references)
    if len(_unfreed) == 1:  # else the loop is running further up the stack
        for each in _unfreed:  # which grows, as what is freed here is finalized in turn
            each.clear()
        _unfreed.clear()
"""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from operator import call
from typing import Any

_unfreed: list[list[Any]] = []

# These iterators never end, and each step of one makes its calls again.
_loops = map(any, map(map, repeat(list.clear), repeat(_unfreed)))
_free_all = zip(_loops, map(list.clear, repeat(_unfreed)), strict=False).__next__
_free_if_first = map(call, map({1: _free_all}.get, map(len, repeat(_unfreed)), repeat(bool)))
_STEPS: tuple[Any, ...] = _unfreed.append, partial(next, _free_if_first)


class ChainLink:
    """One object of a chain. It refers to the others only through a list, which is emptied when it dies."""

    __slots__ = ("__del__",)  # CPython calls what it finds there

    def _holding(self, references: list[Any]) -> list[Any]:
        """Make `references` the list that is emptied when this object dies, and return it."""
        self.__del__: Callable[[], object] = partial(list, map(call, _STEPS, repeat(references)))
        return references


def resume_freeing() -> None:
    """Finish what a finalizer left behind when it met the recursion limit.

    Later finalizers would take its entry in `_unfreed` for a running loop, and free nothing.
    """
    if _unfreed:
        _free_all()
