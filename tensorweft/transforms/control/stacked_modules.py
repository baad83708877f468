"""Scanning over a stack of layers: a module whose tensors all have a leading axis, along which `scan` takes rows.

Each step gets one *member* of the stack, which is a copy of the module with one row of each tensor. What the steps
write or assign in their members is stacked again, and stored in the original module.
"""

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
        self._tensors = {i: leaf for i, (leaf, module, *_) in enumerate(leaf_locations(xs)) if module is not None}
        self._last: tuple[TreeCopy, list[Change], list[int]] | None = None

    def call(self, function: Callable[[Any], Any], rows: list[Tensor]) -> tuple[Any, list[Tensor]]:
        """Call `function` on `xs` rebuilt around `rows`. Return its result, and what it stored in the members."""
        copy, before = TreeCopy(self._xs, retie(rows, self._ties)), {i: rows[i]._value for i in self._tensors}
        result = call_on_copy([*self._tensors.values()], copy, functools.partial(function, copy.watch()), "scan")
        changes, written = copy.changes(), [i for i, value in before.items() if rows[i]._value is not value]
        made = [rows[i]._snapshot() for i in written]

        def collect(x: Tensor) -> Tensor:
            made.append(x._snapshot())
            return x

        for change in changes:
            copy.to_original(change.after, collect)
        if self._last and not self._is_like_last(changes, written):
            message = "each step must change its member of the modules in xs alike, since those are stacked again."
            raise invalid(TypeError, f"{message} Assign the same attributes in every step, with tw.where.", "scan")
        self._last = copy, changes, written
        return result, made

    def _is_like_last(self, changes: list[Change], written: list[int]) -> bool:
        assert self._last
        _, earlier, was_written = self._last
        if written != was_written or [each.location for each in changes] != [each.location for each in earlier]:
            return False
        return all(paired_tensors(a.after, b.after) is not None for a, b in zip(earlier, changes, strict=True))

    def forget(self) -> None:
        """Forget the last step. Call it before a retrace, in which a weak carry may have got another dtype."""
        self._last = None

    def write_back(self, stacks: list[Tensor]) -> None:
        """Store `stacks`, which are the tensors from `call` stacked over all steps, in the original modules."""
        assert self._last
        (copy, changes, written), remaining, journal = self._last, iter(stacks), Journal()
        for i in written:
            views.replace(self._tensors[i], next(remaining))
        for change in changes:
            journal.run(change.put, copy.to_original(change.after, lambda _: next(remaining)))
        journal.commit()
