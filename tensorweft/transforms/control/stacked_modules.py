"""Scanning over stacked modules: each step calls one member, and what it assigns there is stacked in its turn."""

import functools
from collections.abc import Callable
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views
from tensorweft.transforms.autodiff.arguments import leaf_locations
from tensorweft.transforms.control.assignments import paired_tensors
from tensorweft.transforms.modules.copies import TreeCopy, call_on_copy, retie
from tensorweft.transforms.modules.journal import Change, Journal
from tensorweft.transforms.pytree.tree import tied_leaves


class StackedModules:
    def __init__(self, xs: Any) -> None:
        self._xs, self._ties = xs, tied_leaves(xs)
        self._cells = {i: leaf for i, (leaf, module, *_) in enumerate(leaf_locations(xs)) if module is not None}
        self._last: tuple[TreeCopy, list[Change], list[int]] | None = None

    def call(self, function: Callable[[Any], Any], rows: list[Tensor]) -> tuple[Any, list[Tensor]]:
        """The function's result for the tree of these rows, and the tensors that it has left in the members."""
        copy, before = TreeCopy(self._xs, retie(rows, self._ties)), {i: rows[i]._value for i in self._cells}
        result = call_on_copy([*self._cells.values()], copy, functools.partial(function, copy.watched()), "scan")
        changes, written = copy.changes(), [i for i, value in before.items() if rows[i]._value is not value]
        made = [rows[i]._snapshot() for i in written]

        def collect(x: Tensor) -> Tensor:
            made.append(x._snapshot())
            return x

        for change in changes:
            copy.outside(change.after, collect)
        if self._last and not self._is_like_last(changes, written):
            message = "each step must change its member of the modules in xs alike, since those are stacked again."
            raise invalid(TypeError, f"{message} Assign the same attributes in every step, with tw.where.", "scan")
        self._last = copy, changes, written
        return result, made

    def _is_like_last(self, changes: list[Change], written: list[int]) -> bool:
        assert self._last
        _, earlier, was_written = self._last
        if written != was_written or [each.place for each in changes] != [each.place for each in earlier]:
            return False
        return all(paired_tensors(a.after, b.after) is not None for a, b in zip(earlier, changes, strict=True))

    def forget(self) -> None:
        """Ahead of a trace, in which a number among the carries may have got another dtype."""
        self._last = None

    def put_back(self, stacks: list[Tensor]) -> None:
        assert self._last
        (copy, changes, written), remaining, journal = self._last, iter(stacks), Journal()
        for i in written:
            views.replace(self._cells[i], next(remaining))
        for change in changes:
            journal.run(change.put, copy.outside(change.after, lambda _: next(remaining)))
        journal.keep()
